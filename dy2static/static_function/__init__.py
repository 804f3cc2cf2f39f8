"""The decorator, and the callable that it gives: specs, the Program cache and the generated dispatcher."""

from dy2static.static_function.function import BoundStaticFunction, StaticFunction  # pickles name them here

__all__ = ["BoundStaticFunction", "StaticFunction"]
