"""Gives every value of a Program a name of its own, and finds values by name."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dy2static.ir.program import Block, Op, Program, Value

# Marks are the starts of names, so that they are saved with them and no back end has to know of them.
TYPE_OUTPUT = "@TYPE"  # an output that only settles the type of a number among the others
IDLE = "@IDLE"  # the test of a `where`, that a cotangent is zero
ROUGH = "@ROUGH"  # the test of a `where`, that a gradient has no derivative to rely on
GRAD = "@GRAD"  # this one follows a name, for a value of the backward pass


def is_marked(value: Value, mark: str | tuple[str, ...] = (IDLE, ROUGH)) -> bool:
    return value.name is not None and value.name.startswith(mark)


def results_of(program: Program) -> list[Value]:
    """The outputs, with one for each number, whatever types it may have."""
    return [value for value in program.outputs if not is_marked(value, TYPE_OUTPUT)]


def roles(program: Program) -> dict[Value, str]:
    """What the Program's inputs and outputs are to it. Any other value is a temporary."""
    return {
        **dict.fromkeys(program.outputs, "output"),
        **dict.fromkeys(program.body.params, "input"),
        **dict.fromkeys(program.captured, "captured"),
        **dict.fromkeys(program.parameters, "parameter"),
    }


def op_name(op: Op) -> str:
    """What people call an op: an elementwise or host op goes by its function."""
    if op.primitive.name == "elementwise":
        return str(op.attrs["function"])
    return str(op.attrs["call"].name) if op.primitive.name == "host" else op.primitive.name


def own_values(block: Block) -> list[Value]:
    """The values that a block defines, leaving its nested blocks aside."""
    return [*block.params, *(result for op in block.ops for result in op.results)]


def assign_names(program: Program, output_names: Sequence[str] = ()) -> dict[str, Value]:
    """Name each value that has no name, or one that an earlier value has. Gives them all by name."""
    for place, value in enumerate(program.body.yields):
        value.name = value.name or (output_names[place] if output_names else f"output_{place}")
    for op in program.body.walk():
        if op.primitive.name == "for":
            op.blocks[0].params[0].name = op.blocks[0].params[0].name or "index"
    values = dict.fromkeys([*(value for block in program.blocks for value in own_values(block)), *program.body.yields])
    named: dict[str, Value] = {}
    unnamed = [value for value in values if not value.name or named.setdefault(value.name, value) is not value]
    numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
    for value in unnamed:
        stem = value.name or (op_name(value.op).rpartition(".")[2] if value.op else "carried")
        value.name = next(name for number in numbers[stem] if (name := f"{stem}_{number}") not in named)
        named[value.name] = value
    return named


def name_after_variables(program: Program, output_names: Sequence[str] = ()) -> None:
    """Name a new Program's values. Staging has put the user's variable for each in its `alias`.

    A temporary takes that name, and keeps the one that it would have had as its alias. Of several values of one
    variable, the last in the outermost block gets the plain name.
    """
    own = (value for block in program.blocks for value in reversed(own_values(block)))
    temporaries = [value for value in own if value.alias and not value.name and value not in program.body.yields]
    named = assign_names(program, output_names)
    taken = {*named, *(value.alias for value in program.body.yields)}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    for value in temporaries:
        name = variable = str(value.alias)
        while name in taken:
            name = f"{variable}_{next(numbers[variable])}"
        value.name, value.alias = name, value.name
        taken.add(name)


def find_values(program: Program, wanted: str | Value | Sequence[str | Value]) -> list[Value]:
    named = assign_names(program)
    named = {value.alias: value for value in (*named.values(), *program.body.yields) if value.alias} | named
    found = []
    for each in [wanted] if isinstance(wanted, (str, Value)) else wanted:
        if not isinstance(each, (str, Value)):
            raise TypeError(f"a value is given as a Value or by its name, not as {type(each).__name__}")
        name = each if isinstance(each, str) else str(each.name)
        if name not in named or (isinstance(each, Value) and named[name] is not each):
            raise ValueError(f"`{program.name}` has no value {each!r}{suggestion(name, named)}")
        found.append(named[name])
    return found


def suggestion(name: str, known: Mapping[str, object]) -> str:
    """The end of a message about an unknown name."""
    import difflib  # slow to load, and only for this error

    close = [other for other in difflib.get_close_matches(name, list(known)) if other != name]
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
