"""The decorator, and the callable that it gives: specs, the Program cache and the generated dispatcher."""

# All in one import, which a fork waits for. Pickles name the two classes here.
from dy2static.static_function.decorator import convert, ignore_module, not_to_static, to_static
from dy2static.static_function.function import BoundStaticFunction, StaticFunction, enable_to_static

__all__ = [
    "BoundStaticFunction",
    "StaticFunction",
    "convert",
    "enable_to_static",
    "ignore_module",
    "not_to_static",
    "to_static",
]
