"""The calls of host ops as JSON, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from dy2static.common.trees import leaves
from dy2static.export.format import allowlist, literals
from dy2static.export.format.literals import ArrayTable, Unsavable, expect, fields
from dy2static.export.format.results import structure_of
from dy2static.export.format.structure import Assembler, decode_structure, encode_structure
from dy2static.ir.host import BUILD, RAISE, HostCall, Operand
from dy2static.ir.library import record_of
from dy2static.ir.program import Value
from dy2static.staging.values.materializing import Restorer


def encode(call: HostCall, arrays: ArrayTable) -> dict[str, Any]:
    function = call.function
    if isinstance(function, (Restorer, Assembler)):
        structure = function.structure if isinstance(function, Assembler) else structure_of(function)
        node = {"function": BUILD, "structure": encode_structure(structure, arrays)}
    elif name := allowlist.host_name(call.name, function):
        node = {"function": name}
    else:
        raise _refusal(call)
    node["args"] = literals.encode(call.args, arrays)
    optional = {
        "kwargs": {key: literals.encode(part, arrays) for key, part in call.kwargs.items()},
        "effects": call.effects,
        "writes": list(call.writes),
    }
    return node | {key: part for key, part in optional.items() if part}


def _refusal(call: HostCall) -> Unsavable:
    if call.stores:
        what = f"a store to `{call.stores}`, which is outside the function"
        return Unsavable(what, "return the value instead, or write it into an array that exists already.")
    return Unsavable(f"a call of `{call.name}`", "do that outside the function that is saved.")


def decode(node: Any, operands: list[Value], arrays: Mapping[int, Any]) -> HostCall:
    name, args, kwargs, effects, writes, structure = fields(
        node, "a call", "function args", kwargs={}, effects=False, writes=[], structure=None
    )
    function: Callable[..., Any] | None = allowlist.host_function(expect(name, str, "the name of a function"))
    if name == BUILD:
        function = Assembler(decode_structure(structure, [operand.type for operand in operands], arrays))
    if function is None:
        raise ValueError(f"it calls {name!r}, which is not a function that this release lets a saved Program call")
    call = HostCall(
        name,
        function,
        literals.decode(expect(args, list, "the arguments of a call"), arrays),
        {key: literals.decode(part, arrays) for key, part in expect(kwargs, dict, "the keywords of a call").items()},
        expect(effects, bool, "`effects`"),
        tuple(expect(index, int, "an operand") for index in expect(writes, list, "`writes`")),
        retains=effects and (name in (BUILD, RAISE) or record_of(name).is_polynomial),
    )
    # The optimiser trusts `writes`: an index that it has checked must not change behind its back.
    for target in leaves(list(allowlist.targets(call))):
        if not (target is None or target is False or (type(target) is Operand and target.index in call.writes)):
            raise ValueError(f"its call of {name!r} may write to an array that it does not declare")
    return call
