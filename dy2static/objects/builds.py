"""The builds of Python whose objects native code can read. Free-threaded and debugging builds differ."""

import sys

IS_KNOWN = (
    sys.implementation.name == "cpython"
    and (3, 11) <= sys.version_info[:2] <= (3, 14)
    and sys.byteorder == "little"
    and object.__basicsize__ == 16
    and not hasattr(sys, "gettotalrefcount")
)
WHY_NOT = "a free-threaded or debugging build of Python has no object code."
