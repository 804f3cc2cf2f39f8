"""Object code: functions on Python's own lists, dicts, strings and objects, compiled to work on them in place."""
