"""What staged code holds for an opaque object, and the calls into Python that its uses become.

bar.update(1)       opaque call: methodcaller("update", 1)(bar), whose result is opaque in turn
if stop(x): ...     opaque calls: stop(x), and bool of that, which is known to give a bool
y = x * read()      refused: the type of `y` is not known
"""

from __future__ import annotations

import copy
import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from dy2static import ops
from dy2static.common.errors import ConversionError, data_refusal
from dy2static.ir.library import OPAQUE
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, PYTHON_BOOL, PYTHON_INT, Type, type_of
from dy2static.ops.core.standins import Opaque, one, refusing
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.unpacking import names_assigned
from dy2static.staging.opaque import calls, evidence
from dy2static.staging.values.choices import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, Forwarding, alternatives
from dy2static.staging.values.materializing import Method

# The builtins that may be given an opaque object first, and the type of what each returns.
BUILTINS: dict[Any, Type] = {
    **dict.fromkeys([bool, callable, hasattr, isinstance], PYTHON_BOOL),
    **{len: PYTHON_INT, int: PYTHON_INT, float: type_of(0.0)},
    **dict.fromkeys([getattr, setattr, delattr, iter, next, type, abs, round], OBJECT),
}
_BY_CLASS = (callable, hasattr, isinstance, getattr, setattr, delattr, type)


class OutsideObject(Opaque):
    """An outside object whose contents staging cannot see, such as a file or an iterator."""

    __slots__ = ()
    can_change = True

    def describe(self) -> str:
        return f"{one(self.python_type)} from outside the function"

    def __iter__(self) -> Iterator[Any]:
        return of(self).unpacked(names_assigned(sys._getframe(1)))


class OpaqueObject(Forwarding, Opaque):
    """Its class is `object` where that is not known. `likely` is that of the call that made it.

    `refusal` is given for the result of a library's computation, which the user would expect to be compiled.
    """

    __slots__ = ("__weakref__", "_class", "is_likely_a_number", "likely", "may_be_none", "name", "refusal", "relayed")
    can_change = True

    def __init__(self, value: Value, cls: type = object, name: str = "", refusal: ConversionError | None = None):
        self.value, self._class, self.likely, self.refusal = value, cls, cls, refusal
        self.name = name or ("this object" if cls is object else cls.__name__)
        self.may_be_none = cls is object
        self.is_likely_a_number = False  # then a word from the user makes a Program, so object code is not chosen
        self.relayed: Any = None  # a `Relayed`, if it is known to give the items of what it was made of

    @property
    def stated_type(self) -> type:
        return self._class

    @property
    def python_type(self) -> type:  # type: ignore[override]
        return self.stated_type if self.stated_type is not object else self.refuse_use("asking for its class")

    def refuse_use(self, use: str) -> NoReturn:
        if self.refusal:
            remedies.refuse_line(copy.copy(self.refusal))
        origin = self.value.op.attrs.get("call") if self.value.op else None
        since = f", since it comes from `{origin.name.removeprefix(OPAQUE).strip()}`" if origin else ""
        what = subject if (subject := current().subject(self)).startswith("`") else "this value"
        reason = f"Only a run can tell the type of {what}{since}, and compiling this line needs it."
        fix = "state it, as in `float(...)`, `int(...)` or `str(...)`, or for an array declare a `dy2static.host_op`."
        remedies.refuse_line((ConversionError if self.is_likely_a_number else data_refusal)(reason, fix))

    def why_it_stays(self) -> ConversionError | None:
        if self.relayed and not self.relayed.is_real:
            return data_refusal(f"`{self.name}` is given what only compiled code can iterate over.", calls.OUTSIDE)
        return None if current().plan.has_array_work else self.refusal  # else nothing at all would be compiled

    def do(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> OpaqueObject:
        """`function(self, ...)`."""
        is_quiet = objects.package_of(self.likely) == "logging"  # which handles its own errors
        return call(name, function, (self, *args), kwargs, refusal=self.refusal, may_raise=not is_quiet)

    def ask(self, answer: Type, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The same, where the type of the result is known."""
        if function is getattr and len(args) == 1 and type(args[0]) is str:
            return self.attribute(*args)
        if function in (iter, operator.contains) and self.relayed and (error := self.why_it_stays()):
            remedies.refuse_misuse(error)
        if answer is OBJECT:
            return self.do(f"{function.__name__}({self.name})", function, *args, **kwargs)
        if self.refusal in current().plan.opaque.values():
            self.refuse_use("computing with it")
        return ops.wrap(calls.emit(f"{function.__name__}({self.name})", function, (self, *args), kwargs, [answer])[0])

    def as_none_or_not(self, use: Callable[[Any], Any]) -> Any:
        """`use(self)`, staged both ways."""
        other = OpaqueObject(self.value, object, self.name, self.refusal)
        other.may_be_none = False
        return current().split(self.ask(PYTHON_BOOL, operator.is_, None), lambda: use(None), lambda: use(other))

    def attribute(self, name: str) -> Any:
        if self.relayed and name == self.relayed.attribute:
            return self.relayed.items
        if evidence.is_method(self.likely, name):  # looking it up can wait for the call
            return functools.partial(_call_method, self, name)
        return self.do(f"{self.name}.{name}", getattr, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> OpaqueObject:
        return self.do(self.name, operator.call, *args, **kwargs)

    def __getitem__(self, key: Any) -> OpaqueObject:
        return self.do(f"{self.name}[...]", operator.getitem, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.do(f"{self.name}[...]", operator.setitem, key, value)

    def __delitem__(self, key: Any) -> None:
        self.do(f"{self.name}[...]", operator.delitem, key)

    def __iter__(self) -> Iterator[Any]:
        """For unpacking, as in `fig, ax = plt.subplots()`."""
        return self.unpacked(names_assigned(sys._getframe(1)))

    def unpacked(self, count: int | None) -> Iterator[Any]:
        if count is None:
            reason = f"Only a run can tell how many items `{self.name}` has, and compiling this line needs that."
            fix = "loop over it, or unpack it into names."
            remedies.refuse_line(copy.copy(self.refusal) if self.refusal else data_refusal(reason, fix))
        items = self.do(self.name, _unpacker(count))
        return iter([items[place] for place in range(count)])

    __hash__ = refusing("using it as a key")


@functools.cache
def _unpacker(count: int) -> Callable[[Any], Any]:
    """Python's own unpacking, which draws only one item too many, and has its own words for each failure."""
    names = "".join(f"item{place}, " for place in range(count))
    unpack: Callable[[Any], Any] = eval(f"lambda whole: [({names}) for ({names}) in [whole]][0]")
    return unpack


def _call_method(owner: OpaqueObject, name: str, /, *args: Any, **kwargs: Any) -> OpaqueObject:
    return owner.do(f"{owner.name}.{name}", Method(name), *args, **kwargs)


def _operator(function: Callable[..., Any], is_comparison: bool, is_reflected: bool) -> Callable[..., Any]:
    def apply(self: OpaqueObject, *others: Any) -> Any:
        numbers = [each for other in others for each in alternatives(other) if isinstance(each, ops.Symbol)]
        if self.refusal or any(is_array(each) or not is_comparison for each in numbers):
            self.refuse_use("computing with it")
        result = call(self.name, function, (*others, self) if is_reflected else (self, *others), {})
        result.is_likely_a_number = self.is_likely_a_number
        return result

    return apply


for _name in (*BINARY_OPERATORS, *(f"i{name}" for name in BINARY_OPERATORS), *COMPARISONS, *UNARY_OPERATORS):
    setattr(OpaqueObject, f"__{_name}__", _operator(getattr(operator, f"__{_name}__"), _name in COMPARISONS, False))
for _name in BINARY_OPERATORS:
    setattr(OpaqueObject, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), False, True))


def is_opaque(value: Any) -> bool:
    return type(value) in (OpaqueObject, OutsideObject)


def asking(builtin: Any, staged: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """One of `BUILTINS`. The class of an outside object is guarded, and that answers some of them."""
    cls = type(args[0]) if args else None
    is_asked = cls is OpaqueObject or (cls is OutsideObject and builtin not in _BY_CLASS)
    return of(args[0]).ask(BUILTINS[builtin], builtin, *args[1:], **kwargs) if is_asked else staged(*args, **kwargs)


def of(value: Any) -> OpaqueObject:
    """For a value that `is_opaque`. An outside object is registered, so that what it reaches can be seen."""
    if type(value) is OpaqueObject:
        return value
    source = current().objects.source_of(value)
    current().opaque.reached += [source.value] if source else []
    return OpaqueObject(value.value, value.python_type, source.label if source else "")


def call(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    refusal: ConversionError | None = None,
    **traits: bool,
) -> OpaqueObject:
    """Python frees a result once no variable has it, and the same goes for the stand-in."""
    session = current()
    for each in (*args[1:], *kwargs.values()) if args and type(args[0]) is OpaqueObject else (*args, *kwargs.values()):
        if type(each) is OpaqueObject and each.relayed and (error := each.why_it_stays()):
            remedies.refuse_misuse(error)
    (value,) = calls.emit(name, function, args, kwargs, [OBJECT], otherwise=refusal, **traits)
    result = OpaqueObject(value, object, name, refusal)
    made = session.builder.open_blocks[-1].ops[-1].attrs["call"].function
    made.holds_result = True
    session.opaque.held.append((weakref.ref(result), made))
    return result
