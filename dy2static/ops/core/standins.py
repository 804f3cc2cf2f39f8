"""Objects that stand in, while staging, for values that only a run can give."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

from dy2static.common.errors import ConversionError
from dy2static.ir.program import Value
from dy2static.ops.core.tracing import current, refuse


def refusing(use: str) -> Callable[..., Any]:
    """A method that refuses this use of a stand-in."""
    return lambda self, *args, **kwargs: self.refuse_use(use)


def one(cls: type) -> str:
    """What a message calls an instance."""
    return f"{'an' if cls.__name__[0] in 'aeiouAEIOU' else 'a'} {cls.__name__}"


class StandIn:
    """Anything that Python would answer from the object itself, and so get wrong, is refused instead."""

    __slots__ = ()
    is_pythons_data: ClassVar[bool] = False  # a list, a dict, a set or a string

    @property
    def python_type(self) -> type:
        """The class of the real value."""
        self.refuse_use("asking for its type")

    def as_operand(self) -> Value:
        """One value that a host call sees as the real thing."""
        self.refuse_use("passing it to this function")

    def as_index(self) -> Any:
        """`operator.index` of the real value."""
        self.refuse_use("using it as an integer")

    def attribute(self, name: str) -> Any:
        """A field or a bound method of the real value."""
        self.refuse_use(f"its attribute `{name}`")

    def apply(self, function: Callable[[Any], Any]) -> Any:
        """The result of `function` on the real value. A choice between values stages it for each."""
        return function(self)

    def describe(self) -> str:
        return f"{one(self.python_type)} that depends on the data"

    def why_not(self, use: str) -> str:
        return f"{current().subject(self)} is {self.describe()}, and {use} cannot be compiled."

    def refuse_use(self, use: str) -> NoReturn:
        refuse(
            self.why_not(use),
            "return the value and do this outside the compiled function.",
            is_about_data=self.is_pythons_data,
        )

    __bool__ = refusing("testing it here")
    __eq__ = refusing("comparing it")
    __hash__ = refusing("using it as a key")
    __repr__ = refusing("turning it into text here")
    __reduce_ex__ = refusing("pickling it")


class Opaque(StandIn):
    """A Python object, such as a random generator or a formatted string, that only host calls look inside."""

    __slots__ = ("python_type", "value")
    python_type: type
    can_change: ClassVar[bool] = False  # then even a call that only reads it has to keep its place

    def __init__(self, value: Value, python_type: type) -> None:
        self.value, self.python_type = value, python_type

    def describe(self) -> str:
        return f"{one(self.python_type)} that only a run can look into"

    @property
    def stated_type(self) -> type:
        """`python_type`, or `object` if that is not known."""
        return self.python_type

    def why_it_stays(self) -> ConversionError | None:
        """The refusal, if it may not be returned, stored or joined with another."""
        return None

    def as_operand(self) -> Value:
        return self.value


class HostObject(Opaque):
    """An object of NumPy's. What its methods return is found from `example`, a real one that is like it."""

    __slots__ = ("example",)
    STAND_INS: ClassVar[dict[type, type[HostObject]]] = {}  # by the real class

    def __init__(self, value: Value, python_type: type, example: Any) -> None:
        super().__init__(value, python_type)
        self.example = example


class ArrayConvertible(StandIn):
    """Something other than an array or a list that NumPy makes an array of."""

    __slots__ = ()

    def as_array(self, *, is_cast: bool) -> Any:
        """With `is_cast`, the dtype that NumPy would choose does not matter."""
        raise NotImplementedError


class RunTimeList(StandIn):
    """A list whose length depends on the data. `len` of it is `length()`."""

    __slots__ = ()
    is_pythons_data = True

    def length(self) -> Any:
        raise NotImplementedError

    def columns(self) -> Any:
        """The IR list that holds the items, if they are numbers or arrays.

        If they are tuples or lists, a tuple with the columns of each place. None if no item is ever added.
        """
        raise NotImplementedError
