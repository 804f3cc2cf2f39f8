"""Programs as text: pseudo-code block by block, and reports of their variables and ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dy2static.debug.subjects import as_block, as_program
from dy2static.export.format.files import PathLike, write_atomically
from dy2static.ir.naming import op_name, own_values, roles
from dy2static.ir.printer import format_call, format_position, format_value
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.programs.training import gradient_ops


def _names(values: Iterable[Value]) -> str:
    return ", ".join(map(format_value, values))


def pprint_program_codes(program: Any, show_backward: bool = False) -> str:
    """Every block as `pprint_block_codes` gives it."""
    listing = _Listing(as_program(program), show_backward)
    return "\n\n".join(map(listing.block, listing.shown_blocks()))


def pprint_block_codes(block: Any, show_backward: bool = False) -> str:
    """A block's index and parent, its variables, and its ops as pseudo-code. Gradient ops need `show_backward`."""
    program, block = as_block(block)
    return _Listing(program, show_backward).block(block)


class _Listing:
    def __init__(self, program: Program, show_backward: bool) -> None:
        self._program, self._roles = program, roles(program)
        self._hidden = set() if show_backward else gradient_ops(program)
        self._indices = {block: index for index, block in enumerate(program.blocks)}
        self._owners = {inner: (block, op) for block in self._indices for op in block.ops for inner in op.blocks}

    def shown_blocks(self) -> list[Block]:
        return [b for b in self._indices if b not in self._owners or self._owners[b][1] not in self._hidden]

    def block(self, block: Block) -> str:
        parent = self._indices[self._owners[block][0]] if block in self._owners else -1
        ops = [op for op in block.ops if op not in self._hidden]
        values = [value for value in own_values(block) if value.op not in self._hidden]
        lines = [f"// block {self._indices[block]}, parent {parent}", "// variables"]
        lines += [f"{self._roles.get(value, 'var')} {format_value(value)}: {value.type}" for value in values]
        lines += ["// operators", *map(self._op, ops)]
        if hidden := len(block.ops) - len(ops):
            lines.append(f"// {hidden} more with show_backward=True")
        shown = [value for value in block.yields if value.op not in self._hidden]
        lines.append(f"{'return' if block is self._program.body else 'yield'} {_names(shown)}".rstrip())
        return "\n".join(lines)

    def _op(self, op: Op) -> str:
        text = f"{_names(op.results)} = " * bool(op.results) + format_call(op, format_value)
        text += " else".join(f" block {self._indices[block]}" for block in op.blocks)
        return f"{text}  // {format_position(op)}" if op.position else text


def variable_rows(program: Program) -> Iterator[dict[str, Any]]:
    known = roles(program)
    for index, block in enumerate(program.blocks):
        for value in own_values(block):
            yield {
                "name": format_value(value),
                "type": str(value.type),
                "role": known.get(value, "var"),
                "block": index,
            }


def op_rows(program: Program) -> Iterator[dict[str, Any]]:
    for index, block in enumerate(program.blocks):
        for op in block.ops:
            inputs, outputs = list(map(format_value, op.operands)), list(map(format_value, op.results))
            yield {"op": op_name(op), "inputs": inputs, "outputs": outputs, "block": index, "line": format_position(op)}


def parse_program(program: Any, output_dir: PathLike) -> None:
    """Write three tab-separated reports: `vars_persistable.log`, `vars_all.log` and `ops.log`."""
    program = as_program(program)
    variables = list(variable_rows(program))
    reports = {
        "vars_persistable.log": (
            "name type role block",
            [r for r in variables if r["role"] in ("parameter", "captured")],
        ),
        "vars_all.log": ("name type role block", variables),
        "ops.log": ("op inputs outputs block line", list(op_rows(program))),
    }
    for file, (columns, rows) in reports.items():
        cells = ([", ".join(cell) if type(cell) is list else str(cell) for cell in row.values()] for row in rows)
        write_atomically(
            Path(output_dir) / file, (("\t".join(row) + "\n").encode() for row in (columns.split(), *cells))
        )
