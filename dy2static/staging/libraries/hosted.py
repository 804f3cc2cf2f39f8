"""A call of any of SciPy's functions as a host op, with the types that a trial on examples gives.

    r = linregress(x, y)     r: object = host(linregress, x, y)
    r.slope                  host(getattr, r, "slope"): float64

Each run checks the results against those types. The op is never moved or dropped, since it may draw, warn or print.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.common.trees import TUPLES, leaves, map_leaves
from dy2static.ir.calling import CallWriter
from dy2static.ir.host import Operand
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, Dim, TensorType, Type, type_of
from dy2static.ops.core.layout import contiguity, in_unknown_order
from dy2static.ops.core.standins import ArrayConvertible, HostObject
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.signals import PathEnded
from dy2static.staging.attempt.unpacking import is_augmented
from dy2static.staging.libraries import callbacks, emitting, examples, overwriting
from dy2static.staging.libraries.arguments import OUTSIDE, Arguments, Outside, holds_users_code, refuse
from dy2static.staging.libraries.callbacks import Callback
from dy2static.staging.libraries.trials import Outcome, try_out
from dy2static.staging.state import sparse
from dy2static.staging.values.choices import BINARY_OPERATORS, COMPARISONS, Forwarding, resolve_nested
from dy2static.staging.values.materializing import Method, from_users_line
from dy2static.staging.values.special_methods import class_of
from dy2static.staging.values.text import Text

# The packages that only compute. The others read and write files, or change settings.
_COMPUTING = frozenset(
    {"cluster", "constants", "differentiate", "fft", "fftpack", "integrate", "interpolate", "linalg", "ndimage"}
    | {"optimize", "signal", "sparse", "spatial", "special", "stats", "_lib"}
)
_SETTING = ("set_", "register_", "skip_", "seterr", "errstate", "show_", "clear_")
_MOST_PARAMETERS = 32
_OUTPUTS = ("out", "output", "distances", "indices")


class LibraryValue(HostObject, ArrayConvertible):
    """An object that only host ops look inside. A join keeps just its class, so each outline has a subclass."""

    __slots__ = ()
    __array_ufunc__ = None
    sample: ClassVar[tuple[Any]]

    def __init__(self, value: Value, python_type: type) -> None:
        super().__init__(value, python_type, current().libraries.examples.get(value, self.sample[0]))

    @staticmethod
    def like(example: Any, value: Value) -> LibraryValue:
        state, key = current().libraries, examples.outline(example)
        if key not in state.classes:
            members = {"__slots__": (), "sample": (example,), "is_pythons_data": hasattr(type(example), "__len__")}
            state.classes[key] = type(LibraryValue.__name__, (LibraryValue,), members)
        state.examples[value] = example
        made: LibraryValue = state.classes[key](value, type(example))
        return made

    def describe(self) -> str:
        return f"a {self.python_type.__name__} that a library has made"

    def attribute(self, name: str) -> Any:
        found = examples.unnoticed(lambda: getattr(self.example, name))
        label = f"{self.python_type.__name__}.{name}"
        if isinstance(found, (types.MethodType, types.BuiltinMethodType)):
            is_container = isinstance(self.example, (list, dict, set))
            if name in sparse.CHANGING or (is_container and name not in ("get", "copy", "index", "count")):
                self.refuse_use(f"its method `{name}`")
            return lambda *args, **kwargs: call(Method(name), (self, *args), kwargs, f"method {label}")
        return call(getattr, (self, name), {}, label, is_part=True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(operator.call, (self, *args), kwargs, f"method {self.python_type.__name__}.__call__")

    def __getitem__(self, key: Any) -> Any:
        return call(operator.getitem, (self, key), {}, is_part=True)

    def __contains__(self, key: Any) -> Any:
        return call(operator.contains, (self, key), {})

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.example, tuple):
            self.refuse_use("iterating over it")
        parts: tuple[Any, ...] = call(tuple, (self,), {}, is_part=True)
        return iter(parts)

    def length(self) -> Any:
        return call(len, (self,), {})

    def as_array(self, *, is_cast: bool) -> Any:
        array = call(np.asarray, (self,), {}, is_part=True)
        return array if isinstance(array, ops.Symbol) else self.refuse_use("making an array of it")


def _operator(function: Any, order: int) -> Callable[..., Any]:
    def apply(self: LibraryValue, *others: Any) -> Any:
        changed = (self, *others)[::order][0]
        if is_augmented() and (is_array(changed) or hasattr(class_of(changed), f"__i{function.__name__.strip('_')}__")):
            refuse_data(f"An operator changes {self.describe()} in place, or an array by it.", "write `a = a * b`.")
        return call(function, (self, *others)[::order], {})

    return apply


for _name in (*BINARY_OPERATORS, *COMPARISONS, "neg", "abs"):
    _function = getattr(operator, f"__{_name}__")
    setattr(LibraryValue, f"__{_name}__", _operator(_function, 1))
    if _name in BINARY_OPERATORS:
        setattr(LibraryValue, f"__r{_name}__", _operator(_function, -1))


def can_host(function: Any) -> bool:
    package, _, rest = objects.module_of(function).partition(".")
    is_setting = getattr(function, "__qualname__", "").startswith(_SETTING)
    return package == "scipy" and rest.partition(".")[0] in _COMPUTING and not is_setting


def hold(source: Source) -> LibraryValue | None:
    """An outside object that the Program leaves to host ops. None if it cannot be tried out."""
    example = examples.duplicate(source.value)
    if example is None or holds_users_code(source.value):
        return None
    session = current()
    shape = source.through(f"what {source.label} holds", examples.outline)
    session.guards.require("{} == {}", shape, shape.value)
    return LibraryValue.like(example, session.inputs.of_object(source))


def call(
    function: Any, args: Any, kwargs: dict[str, Any], name: str = "", *, is_part: bool = False, is_fortran: bool = False
) -> Any:
    """With `is_part`, the result is held by an argument, and so the Program has only a copy of it.

    A Fortran routine may work in place, but only on an array in Fortran's order.
    """
    name = name or f"{objects.module_of(function)}.{getattr(function, '__qualname__', function)}"
    if any(isinstance(leaf, Forwarding) for leaf in leaves((args, kwargs))):
        return resolve_nested(
            (args, kwargs),
            lambda given: call(function, given[0], given[1], name, is_part=is_part, is_fortran=is_fortran),
        )
    arguments = Arguments(name, is_fortran)
    template = arguments.template(function, args, kwargs)
    outcome = try_out(function, template, arguments)
    parts = arguments.parts
    for part, given in zip(parts, outcome.given):
        if isinstance(part, Outside) and part.source and not examples.is_same(part.source.value, given):
            current().decide(current().plan.held.at(part.source.key))
    named = [template[1].get(key) for key in _OUTPUTS]
    places = {*outcome.changed, *(each.index for each in named if isinstance(each, Operand))}
    written = [parts[place] for place in sorted(places) if is_array(parts[place])]
    if is_fortran and not all(each.ndim == 1 and contiguity(each) for each in written):
        refuse(name, "overwrites this array or not, according to its memory order")
    written += [ops.Symbol(value) for callback in arguments.callbacks for value in callback.written()]

    returned = [] if outcome.error else list(leaves(outcome.result, TUPLES))
    arrays = {id(given): part for part, given in zip(parts, outcome.given) if is_array(part)}
    kept = [place for place, each in enumerate(returned) if each is not None and id(each) not in arrays]
    types = [_type_for(returned[place]) for place in kept]
    new = [returned[place] for place in kept if isinstance(returned[place], np.ndarray) and not is_part]
    if any(np.may_share_memory(each, given) for each in new for given in outcome.given if id(given) in arrays):
        refuse(name, "returns a view of one of these arguments")
    places_of = {id(given): place for place, given in enumerate(outcome.given)}
    same = {at: places_of[id(each)] for at, each in enumerate(returned) if id(each) in arrays}
    read = _reader(name, outcome.result, kept, same) if not outcome.error else _unexpected(name, outcome.error)
    may_warn = not (is_part or is_fortran or current().is_in_library)
    run, operands = _runner(from_users_line(function) if may_warn else function, template, parts, read)
    retains = OBJECT in types or any(isinstance(part, HostObject) for part in parts)
    with overwriting.noted(function, () if is_fortran else args, {} if is_fortran else kwargs):
        values = emitting.emit(name, run, operands, types, writes=written, retains=retains)
    if outcome.error:
        ops.require(False, ConversionError, f"`{name}` has not failed.", fix=OUTSIDE)
        raise PathEnded
    _note_shared_memory(function, parts, outcome, values)
    found = dict(zip(kept, values))
    _note_solutions(arguments, {value: returned[place] for place, value in found.items()})
    staged = (
        _staged(each, found[place], is_part) if place in found else arrays.get(id(each))
        for place, each in enumerate(returned)
    )
    return map_leaves(lambda _: next(staged), outcome.result, TUPLES)


def _note_shared_memory(function: Any, parts: list[Any], outcome: Outcome, results: list[Value]) -> None:
    state = current().libraries
    for made in filter(objects.is_record, leaves(outcome.result, TUPLES)):
        held = [each for each in objects.fields(made).values() if isinstance(each, np.ndarray)]
        pairs = ((part, given) for part, given in zip(parts, outcome.given) if is_array(part))
        lent = [part.value for part, given in pairs if any(np.may_share_memory(given, each) for each in held)]
        state.lent += lent
        state.entries += lent if sparse.is_compressed(made) else []
    if any(map(sparse.is_compressed, outcome.given)):
        if function is getattr:
            state.entries += results if isinstance(outcome.result, np.ndarray) else []
        elif function is not operator.matmul:
            state.sorting += [each.op for each in results[:1] if each.op]


def _note_solutions(arguments: Arguments, results: dict[Value, Any]) -> None:
    """Of a call with callbacks, and of its results' parts. No argument of varying length may have set their own."""
    solutions = current().libraries.solutions
    staged = [part for part in arguments.parts if not isinstance(part, Callback)]
    is_open = any(isinstance(each, Dim) for part in staged if is_array(part) for each in part.value.tensor.shape)
    if (arguments.callbacks and not is_open) or any(part.value in solutions for part in staged):
        for value, example in results.items():
            is_short = isinstance(example, np.ndarray) and example.ndim == 1 and len(example) <= _MOST_PARAMETERS
            solutions[value] = len(example) if is_short else 0


def _runner(function: Any, template: Any, parts: list[Any], read: Any) -> tuple[Callable[..., Any], list[Value]]:
    """The op's function, and its operands."""
    operands: list[Value] = []
    getters: list[tuple[Callable[..., Any] | None, Any]] = []
    for part in parts:
        if isinstance(part, Callback):
            getters.append((callbacks.maker(part), slice(len(operands), len(operands) + len(part.captured))))
            operands += part.captured
        else:
            getters.append((None, len(operands)))
            operands.append(part.value)
    code = CallWriter()
    run = code.giving(f"{code.name(read)}({code.call(function, *template)}, data)")

    def run_with_callbacks(*data: Any) -> Any:
        return run(*[make(*data[own]) if make else data[own] for make, own in getters])

    return run_with_callbacks if any(make for make, _ in getters) else run, operands


def _type_for(example: Any) -> Type:
    tensor = type_of(example)
    return TensorType(tensor.dtype, tuple(Dim() for _ in tensor.shape), tensor.kind) if tensor != OBJECT else OBJECT  # type: ignore[union-attr]


def _staged(example: Any, value: Value, is_part: bool) -> Any:
    if isinstance(value.type, TensorType):
        current().libraries.examples[value] = example if value.type.is_array else value.dtype.type(example)
        symbol = ops.Symbol(value)
        current().libraries.parts += [value] if is_part and value.type.is_array else []
        return in_unknown_order(symbol) if value.type.ndim > 1 else symbol
    return Text(value, str) if type(example) is str else LibraryValue.like(example, value)


def _reader(name: str, example: Any, kept: list[int], same: dict[int, int]) -> Callable[..., Any]:
    """What takes the op's results out of the function's. `same` says which are arguments. The op checks the dtypes."""

    parts = list(leaves(example, TUPLES))
    classes = [(place, type(part)) for place, part in enumerate(parts) if type_of(part) == OBJECT]
    is_single, is_flat = type(example) is not tuple, type(example) is tuple and tuple not in map(type, example)
    count, is_whole = len(parts), len(kept) == len(parts)

    def read(result: Any, given: Any) -> Any:
        found = (result,) if is_single else result if is_flat and type(result) is tuple else [*leaves(result, TUPLES)]
        is_like = len(found) == count
        for place, cls in classes if is_like else ():
            is_like &= type(found[place]) is cls
        if not is_like or (same and any(found[place] is not given[own] for place, own in same.items())):
            reason = f"`{name}` has returned a {type(result).__name__} of another form than it did while compiling."
            raise ConversionError(reason, OUTSIDE)
        return found if is_whole else [found[place] for place in kept]

    return read


def _unexpected(name: str, error: Exception) -> Callable[..., Any]:
    """No example would do. The real call raises the library's own error, or else the examples were at fault."""
    reason = f"The type of what `{name}` returns could not be found without the data: examples gave {error!r}."

    def read(result: Any, given: Any) -> NoReturn:
        raise ConversionError(reason, OUTSIDE)

    return read
