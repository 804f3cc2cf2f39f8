"""A Program as JSON, and back. Ops and attrs are written as they are found."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError, Position
from dy2static.common.trees import leaves
from dy2static.export.format import allowlist, literals
from dy2static.export.format.literals import ArrayTable, Unsavable, dtype_named, expect, fields, pick
from dy2static.export.format.structure import Assembler, decode_structure, encode_structure, structure_of
from dy2static.ir import primitives
from dy2static.ir import program as ir
from dy2static.ir.builder import constant
from dy2static.ir.host import BUILD, RAISE, HostCall, Operand, to_python
from dy2static.ir.library import record_of
from dy2static.ir.naming import assign_names, is_marked, op_name
from dy2static.ir.passes.cloning import clone_program
from dy2static.ir.passes.derivatives import forget_derivatives
from dy2static.ir.program import Block, Constant, Op, Primitive, Value
from dy2static.ir.sharding import DistributedInputSpec, ProcessMesh, Replicate, Shard, Sharding
from dy2static.ir.types import (
    OBJECT,
    PYTHON_CLASSES,
    PYTHON_DTYPES,
    Dim,
    Kind,
    ListType,
    ObjectType,
    TensorType,
    Type,
    array_type,
)
from dy2static.programs.program import Program
from dy2static.staging.values.materializing import Restorer

# The ops of the format. Every later version must read one that is added here.
_OP_NAMES = """if for while host undefined check check_index elementwise cast full empty iota copy pack concatenate dim
    slice transpose broadcast reshape diagonal windows complex_part reinterpret item set_item write gather scatter
    nonzero reduce arg_extreme scan matmul list_new list_length list_get list_set list_insert list_delete list_stack
    stop_gradient custom_vjp"""
OPS = {op.name: op for op in vars(primitives).values() if isinstance(op, Primitive) and op.name in _OP_NAMES.split()}
_NUMBERS = {f"python.{cls.__name__}": TensorType(dtype, kind=Kind.PYTHON) for cls, dtype in PYTHON_DTYPES.items()}
_ARRAY = re.compile(r"(\w+)\[((?:\??[0-9]{1,19},)*\??[0-9]{1,19})?\]")


def _intercepts(op: Op) -> list[str]:
    """Only a `raise` can give an exception of the user's own class, and its stand-in is known by its base."""
    is_raise = op_name(op) == "raise"
    return [
        allowlist.known_base(cls).__name__ for cls in op.intercepts if is_raise or allowlist.is_known_exception(cls)
    ]


def _without_checkpoints(program: ir.Program) -> ir.Program:
    """A gradient is the same without them, and one that is in the Program has had its use of them."""
    if any(op.primitive is primitives.checkpoint for op in program.body.walk()):
        forget_derivatives(program := clone_program(program), (primitives.checkpoint,))
    return program


def _with_stops(op: Op) -> list[Op]:
    """Before there was an op for it, the start of a value's name stopped gradients."""
    stops = []
    for place, result in enumerate(op.results):
        if is_marked(result, "@STOP") and op.primitive is not primitives.stop_gradient:
            op.results[place] = Value(result.type, op)
            result.op = stop = Op(primitives.stop_gradient, [op.results[place]], {}, (), position=op.position)
            stop.results = [result]
            stops.append(stop)
    return [op, *stops]


def _encode_sharding(sharding: Sharding) -> dict[str, Any]:
    mesh = sharding.mesh
    return {
        "mesh": np.reshape(mesh.process_ids, mesh.shape).tolist(),
        "dim_names": list(mesh.dim_names),
        "placements": [each.dim if isinstance(each, Shard) else None for each in sharding.placements],
    }


def _decode_sharding(node: Any, param: Value) -> Sharding:
    ids, names, listed = fields(node, "a sharding", "mesh dim_names placements")
    mesh = ProcessMesh(ids, expect(names, list, "the names of a mesh's axes"))
    axes = expect(listed, list, "the placements")
    placements = [Replicate() if axis is None else Shard(expect(axis, int, "an axis")) for axis in axes]
    spec = DistributedInputSpec(param.shape, param.dtype, mesh=mesh, placements=placements)  # which checks them
    return Sharding(mesh, spec.placements)


class Encoder:
    def __init__(self, arrays: ArrayTable) -> None:
        self._arrays = arrays
        self._dims: dict[Dim, int] = {}
        self._positions: dict[tuple[str, int, str, int | None], int] = {}

    def program(self, program: ir.Program) -> dict[str, Any]:
        assign_names(program)
        body = self._block(_without_checkpoints(program).body)
        shardings = {value.name: _encode_sharding(sharding) for value, sharding in program.shardings.items()}
        return {
            "name": program.name,
            "captured": [value.name for value in program.captured],
            "parameters": [value.name for value in program.parameters],
            **({"shardings": shardings} if shardings else {}),
            "body": body,
            "dims": [dim.name for dim in self._dims],
            "positions": list(map(list, self._positions)),
        }

    def _block(self, block: Block) -> dict[str, Any]:
        params, ops = self._declare(block.params), list(map(self._op, block.ops))
        return {"params": params, "ops": ops, "yields": list(map(self._operand, block.yields))}

    def _op(self, op: Op) -> dict[str, Any]:
        if op.primitive.name not in OPS:
            reason = f"A saved Program cannot hold `{op.primitive.name}`, which is not an op of the format."
            raise ConversionError(reason, "compute this with other ops, or outside the function.", op.position)
        try:
            attrs = {name: self._attr(attr) for name, attr in op.attrs.items()}  # first: they refuse more clearly
            members = {
                "results": self._declare(op.results),
                "operands": list(map(self._operand, op.operands)),
                "attrs": attrs,
                "intercepts": _intercepts(op),
                "blocks": list(map(self._block, op.blocks)),
            }
        except Unsavable as error:
            raise ConversionError(f"A saved Program cannot hold {error}.", error.fix, op.position) from None
        located = {} if op.position is None else {"at": self._position(op.position)}
        return {"op": op.primitive.name, **located, **{key: part for key, part in members.items() if part}}

    def _attr(self, attr: Any) -> Any:
        if isinstance(attr, HostCall):
            return {"call": self._call(attr)}
        if isinstance(attr, ir.Program):
            return {"program": Encoder(self._arrays).program(attr)}
        if isinstance(attr, (TensorType, ListType, ObjectType)):
            return {"type": self._type(attr)}
        return literals.encode(attr, self._arrays)

    def _call(self, call: HostCall) -> dict[str, Any]:
        function, arrays = call.function, self._arrays
        if isinstance(function, (Restorer, Assembler)):
            structure = function.structure if isinstance(function, Assembler) else structure_of(function)
            node = {"function": BUILD, "structure": encode_structure(structure, arrays)}
        elif name := allowlist.host_name(call.name, function):
            node = {"function": name}
        elif call.stores:
            what = f"a store to `{call.stores}`, which is outside the function"
            raise Unsavable(what, "return the value instead, or write it into an array that exists already.")
        else:
            raise Unsavable(f"a call of `{call.name}`", "do that outside the function that is saved.")
        node["args"] = literals.encode(call.args, arrays)
        optional = {
            "kwargs": {key: literals.encode(part, arrays) for key, part in call.kwargs.items()},
            "effects": call.effects,
            "writes": list(call.writes),
        }
        return node | {key: part for key, part in optional.items() if part}

    def _declare(self, values: Iterable[Value]) -> dict[str | None, str]:
        return {value.name: self._type(value.type) for value in values}

    def _operand(self, value: Value) -> Any:
        if not isinstance(value, Constant):
            return value.name
        data = literals.encode(to_python(value.data, value.type), self._arrays)
        node = {"object" if value.type == OBJECT else "constant": data}
        return node | {"name": value.name} if value.name else node

    def _type(self, stated: Type) -> str:
        if not isinstance(stated, TensorType):
            return f"list[{self._type(stated.item)}]" if isinstance(stated, ListType) else "object"
        if stated.kind is Kind.PYTHON:
            return f"python.{PYTHON_CLASSES[stated.dtype].__name__}"
        dims = self._dims
        extents = (f"?{dims.setdefault(e, len(dims))}" if isinstance(e, Dim) else str(e) for e in stated.shape)
        return f"{stated.dtype.name}[{','.join(extents)}]" if stated.is_array else stated.dtype.name

    def _position(self, position: Position) -> int:
        """Folders are left out: they mean nothing where the file is loaded, and may be private."""
        caller = None if position.caller is None else self._position(position.caller)
        entry = (PurePath(position.file).name, position.line, position.function, caller)
        return self._positions.setdefault(entry, len(self._positions))


class Decoder:
    """Checks the form of the JSON. Whether the Program that it gives is valid is for the verifier to say."""

    def __init__(self, arrays: Mapping[int, Any]) -> None:
        self._arrays = arrays
        self._dims: dict[int, Dim] = {}
        self._positions: dict[int, Position] = {}
        self._values: dict[str, Value] = {}
        self._constants: dict[tuple[str, str, str | None], Constant] = {}

    def program(self, node: Any) -> Program:
        name, captured, parameters, body, dims, positions, shardings = fields(
            node, "the Program", "name captured parameters body dims positions", shardings={}
        )
        for place, dim in enumerate(expect(dims, list, "the dims")):
            self._dims[place] = Dim(None if dim is None else expect(dim, str, "the name of a dimension"))
        for place, entry in enumerate(expect(positions, list, "the positions")):
            self._positions[place] = self._position(*expect(entry, list, "a position"))
        program = Program(expect(name, str, "the Program's name"), self._block(body))
        program.captured, program.parameters = self._use(captured), self._use(parameters)
        params = {value.name: value for value in program.body.params}
        for key, sharding in expect(shardings, dict, "the shardings").items():
            param = pick(params, key, "input")
            program.shardings[param] = _decode_sharding(sharding, param)
        return program

    def _position(self, file: Any, line: Any, function: Any, caller: Any) -> Position:
        if not 0 <= expect(line, int, "a line") < 2**31:
            raise ValueError(f"there is no line {line}")
        outer = None if caller is None else pick(self._positions, caller, "position")
        name = PurePath(expect(file, str, "a file name")).name
        return Position(name, line, expect(function, str, "a function's name"), outer)

    def _block(self, node: Any) -> Block:
        params, ops, yields = fields(node, "a block", "params ops yields")
        block = Block(self._declare(params, None))
        block.ops = [op for node in expect(ops, list, "the ops of a block") for op in _with_stops(self._op(node))]
        block.yields = self._use(yields)
        return block

    def _op(self, node: Any) -> Op:
        name, at, results, operands, attrs, intercepts, blocks = fields(
            node, "an op", "op", at=None, results={}, operands=[], attrs={}, intercepts=[], blocks=[]
        )
        op = Op(pick(OPS, name, "op"), self._use(operands), {}, ())
        op.position = None if at is None else pick(self._positions, at, "position")
        op.attrs = {key: self._attr(attr, op) for key, attr in expect(attrs, dict, "the attrs of an op").items()}
        op.intercepts = tuple(
            pick(allowlist.EXCEPTIONS, cls, "exception") for cls in expect(intercepts, list, "classes")
        )
        op.blocks = list(map(self._block, expect(blocks, list, "the blocks of an op")))
        op.results = self._declare(results, op)
        return op

    def _attr(self, node: Any, op: Op) -> Any:
        if type(node) is dict and list(node) == ["call"]:
            return self._call(node["call"], op.operands)
        if type(node) is dict and list(node) == ["program"]:
            inner = Decoder(self._arrays).program(node["program"])
            return ir.Program(inner.name, inner.body)
        if type(node) is dict and list(node) == ["type"]:
            return self._type(node["type"])
        return literals.decode(node, self._arrays)

    def _call(self, node: Any, operands: list[Value]) -> HostCall:
        arrays = self._arrays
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
            {
                key: literals.decode(part, arrays)
                for key, part in expect(kwargs, dict, "the keywords of a call").items()
            },
            expect(effects, bool, "`effects`"),
            tuple(expect(index, int, "an operand") for index in expect(writes, list, "`writes`")),
            retains=effects and (name in (BUILD, RAISE) or record_of(name).is_polynomial),
        )
        # The optimiser trusts `writes`: an index that it has checked must not change behind its back.
        for target in leaves(list(allowlist.targets(call))):
            if not (target is None or target is False or (type(target) is Operand and target.index in call.writes)):
                raise ValueError(f"its call of {name!r} may write to an array that it does not declare")
        return call

    def _declare(self, node: Any, op: Op | None) -> list[Value]:
        values = [Value(self._type(stated), op, name) for name, stated in expect(node, dict, "new values").items()]
        for value in values:
            if not value.name or self._values.setdefault(value.name, value) is not value:
                raise ValueError(f"the name {value.name!r} is empty or is defined twice")
        return values

    def _use(self, node: Any) -> list[Value]:
        listed = expect(node, list, "operands")
        return [self._constant(each) if type(each) is dict else pick(self._values, each, "value") for each in listed]

    def _constant(self, node: dict[str, Any]) -> Constant:
        tag = "object" if "object" in node else "constant"
        body, name = fields(node, "a constant", tag, name=None)
        key = (tag, repr(body), None if name is None else expect(name, str, "a name"))
        if key not in self._constants:
            data = literals.decode(body, self._arrays)
            made = self._constants[key] = Constant(OBJECT, data) if tag == "object" else constant(data)
            made.name = name
        return self._constants[key]

    def _type(self, node: Any) -> Type:
        if expect(node, str, "a type").startswith("list[") and node.endswith("]"):
            return ListType(self._item_type(node[len("list[") : -1]))
        return self._item_type(node)

    def _item_type(self, text: str) -> TensorType | ObjectType:
        if match := _ARRAY.fullmatch(text):
            words = match[2].split(",") if match[2] else []
            shape = (pick(self._dims, int(word[1:]), "dimension") if "?" in word else int(word) for word in words)
            return array_type(dtype_named(match[1]), tuple(shape))
        return OBJECT if text == "object" else _NUMBERS.get(text) or TensorType(dtype_named(text))
