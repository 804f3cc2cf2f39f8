"""Generates the function that takes a call to a Program: it repeats staging's loads and tests, then runs it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from dy2static.common.signatures import true_signature
from dy2static.ir.host import fits
from dy2static.ir.program import Value
from dy2static.ir.sharding import is_device_array
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import DTYPES, Dim, TensorType
from dy2static.staging.stage import Staged
from dy2static.staging.values.abstract_values import AbstractTensor, AbstractValue, Compound
from dy2static.staging.values.materializing import Restorer

MISS: Any = object()
_KINDS = inspect.Parameter
_PASSED: dict[Any, str] = {_KINDS.VAR_POSITIONAL: "*{0}", _KINDS.KEYWORD_ONLY: "{0}={0}", _KINDS.VAR_KEYWORD: "**{0}"}


def _define(function: Any, body: list[str], namespace: dict[str, Any], prefix: str) -> FunctionType:
    """A function with the parameters and defaults of `function`, so that Python binds the arguments."""
    signature = true_signature(function)
    empty = inspect.Parameter.empty
    bare = [parameter.replace(default=empty, annotation=empty) for parameter in signature.parameters.values()]
    lines = [f"def {prefix}({str(inspect.Signature(bare))[1:-1]}):", *(f"    {line}" for line in body)]
    exec(compile("\n".join(lines), "<dy2static dispatch>", "exec"), namespace)
    defined: FunctionType = namespace.pop(prefix)
    defined.__defaults__, defined.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    defined.__qualname__ = function.__qualname__
    return defined


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A value for each parameter. A bad call raises Python's own `TypeError`."""
    names = true_signature(function).parameters
    arguments = _define(function, [f"return ({''.join(f'{name}, ' for name in names)})"], {}, "bind")(*args, **kwargs)
    return dict(zip(names, arguments))


def dispatcher(function: Any, staged: Staged, run: Callable[..., Any]) -> FunctionType:
    """Takes the function's own arguments. It gives `MISS`, having run nothing, if the Program is not for them."""
    guards = staged.guards
    miss, out = guards.name(MISS), f"{guards.prefix}out"
    lines = [
        f"{s.target} = {s.expression}" if s.target else f"if not ({s.expression}): return {miss}" for s in guards.steps
    ]
    for name in ("__defaults__", "__kwdefaults__"):
        if defaults := getattr(function, name):
            lines.append(f"if {guards.name(function)}.{name} is not {guards.name(defaults)}: return {miss}")
    body = [
        "try:",
        *(f"    {line}" for line in lines or ["pass"]),
        f"except {guards.name(Exception)}:",
        f"    return {miss}",
        f"{f'with {guards.context}: ' if guards.context else ''}{out} = {guards.name(run)}({', '.join(staged.inputs)})",
        f"return {miss} if {out} is {guards.name(NotImplemented)} else {_result(staged.result, out, guards.name)}",
    ]
    return _define(function, body, dict(guards.constants), guards.prefix)


def replace(made: FunctionType, run: Callable[..., Any], successor: Callable[..., Any]) -> None:
    """Have a dispatcher call something else from now on."""
    made.__globals__.update({name: successor for name, value in made.__globals__.items() if value is run})


def class_dispatcher(function: Any, arguments: dict[str, Any], run: Callable[..., Any]) -> FunctionType:
    """Hands on the calls whose arguments have the same classes as these, and gives `MISS` for others."""
    parameters, prefix = true_signature(function).parameters, "dy2static_"
    names: dict[str, Any] = {f"{prefix}{name}": type(value) for name, value in arguments.items()}
    names |= {f"{prefix}type_": type, f"{prefix}run_": run, f"{prefix}miss_": MISS, f"{prefix}function_": function}
    tests = [f"{prefix}type_({name}) is {prefix}{name}" for name in arguments]
    for name in ("__defaults__", "__kwdefaults__"):
        if defaults := getattr(function, name):
            names[prefix + name] = defaults
            tests.append(f"{prefix}function_.{name} is {prefix}{name}")
    given = ", ".join(_PASSED.get(each.kind, "{0}").format(name) for name, each in parameters.items())
    return _define(
        function, [f"return {prefix}run_({given}) if {' and '.join(tests) or True} else {prefix}miss_"], names, prefix
    )


def changed_value(staged: Staged, arguments: dict[str, Any]) -> Any:
    """What the first guard that fails is about, or None."""
    names = staged.guards.constants | arguments
    for step in staged.guards.steps:
        value = _evaluated(step.expression, names)
        if value is MISS or not (step.target or value):
            read = compile(step.expression, "<guard>", "eval").co_names
            return next((names[name] for name in read if name in names and name not in staged.guards.constants), None)
        names[step.target or ""] = value
    return None


def _evaluated(expression: str, names: dict[str, Any]) -> Any:
    try:
        return eval(expression, names)
    except Exception:
        return MISS


def _needs_no_restoring(aval: AbstractValue) -> bool:
    return isinstance(aval, AbstractTensor) and aval.writeable is not False


def _result(restorer: Restorer | None, out: str, name: Callable[[Any], str]) -> str:
    if restorer is None:
        return out
    aval = restorer.aval
    if _needs_no_restoring(aval):
        return f"{out}[0]"
    is_flat = isinstance(aval, Compound) and aval.layout.cls is tuple and all(map(_needs_no_restoring, aval.parts))
    return out if is_flat and len(set(restorer.order)) == len(restorer.order) else f"{name(restorer)}(*{out})"


def differences(staged: Staged, arguments: dict[str, Any], *, takes_device_arrays: bool) -> Iterator[str]:
    """Why the Program is not for these arguments, which may be specs. It yields nothing if it is."""
    names = staged.guards.constants | arguments
    for step in staged.guards.steps:
        value = _evaluated(step.expression, names)
        if value is MISS or not (step.target or value):
            yield f"`{step.label}` has changed"
            return
        names[step.target or ""] = value
    lengths: dict[Any, Any] = {}
    for variable, param in zip(staged.inputs, staged.program.body.params):
        given = names[variable]
        if takes_device_arrays and is_device_array(given) and given.dtype in DTYPES:
            given = InputSpec.from_tensor(given)
        if not (
            _spec_fits(given, param, lengths) if isinstance(given, InputSpec) else fits(given, param.type, lengths)
        ):
            came = f"{given.dtype}{list(given.shape)}" if hasattr(given, "shape") else type(given).__name__
            yield f"`{param.name}` was {param.type} and is now {came}"


def _spec_fits(spec: InputSpec, param: Value, lengths: dict[Any, Any]) -> bool:
    tensor = param.type
    if not isinstance(tensor, TensorType) or (tensor.dtype, tensor.ndim) != (spec.dtype, len(spec.shape)):
        return False
    for extent, dimension in zip(tensor.shape, spec.shape):
        stated = object() if dimension is None else dimension
        if (lengths.setdefault(extent, stated) if isinstance(extent, Dim) else extent) != stated:
            return False
    return True
