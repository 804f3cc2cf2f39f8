"""The commands, their options and their help."""

from __future__ import annotations

import argparse
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import dy2static
from dy2static.cli import commands
from dy2static.debug.rows import Dialect

_EXAMPLES = """\
examples:
  dy2static program solver.py:solve --arg 'float64[n,n]' --arg 1e-9
  dy2static profile solver.py:solve --example make_problem
  dy2static save solver.py:solve solver.d2s --arg 'float64[n,n]'
  dy2static run solver.d2s --feed a=matrix.csv --json

`dy2static COMMAND --help` says more."""
_FUNCTION = "file.py:function, where the function may also be a Layer or `object.method`"
_SAVED = "a file from `save` or `debug.save_program`"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _add_arguments(command: argparse.ArgumentParser) -> None:
    group = command.add_mutually_exclusive_group()
    group.add_argument(
        "--arg",
        action="append",
        metavar="SPEC",
        help="the next argument: a spec such as 'float32[batch,784]' (a name or ? is an open length), a Python "
        "literal, or lists, tuples and dicts of both; by default, the function's own input_spec",
    )
    group.add_argument("--example", metavar="NAME", help="a function in the same file that returns example arguments")


class _Feed(argparse.Action):
    def __call__(self, _: object, options: argparse.Namespace, value: object, option: str | None = None) -> None:
        options.feed = [*options.feed, (value, options.dialect)]


class _DialectOption(argparse.Action):
    """It describes the `--feed` before it, or if there is none, all of them."""

    def __call__(self, _: object, options: argparse.Namespace, value: object, option: str | None = None) -> None:
        change: dict[str, Any] = {self.dest: value if self.const is None else self.const}
        if options.feed:
            entry, dialect = options.feed[-1]
            options.feed[-1] = entry, dataclasses.replace(dialect, **change)
        else:
            options.dialect = dataclasses.replace(options.dialect, **change)


def _separator(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError("expected one character, `tab` or `space`")
    return separator


def _add_dialect_options(command: argparse.ArgumentParser) -> None:
    command.set_defaults(dialect=Dialect())
    group = command.add_argument_group(
        "rows of numbers", "For a file that leaves it unclear. Each describes the --feed before it, or else all."
    )
    add = functools.partial(group.add_argument, action=_DialectOption)
    add("--header", nargs=0, const=True, help="the first row is a heading")
    add("--no-header", nargs=0, const=False, dest="header", help="it is data")
    add("--index", nargs=0, const=True, help="the first column holds the rows' labels")
    add("--no-index", nargs=0, const=False, dest="index", help="it is data")
    add("--separator", type=_separator, metavar="CHARACTER", help="what separates the cells; also `tab` or `space`")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: a point or a comma")
    add("--columns", type=int, metavar="N", help="the number of columns, when the last are empty")
    add("--empty-rows", choices=["skip", "nan"], help="what to make of a row whose cells are all empty")
    add("--encoding", metavar="NAME", help="such as utf-16 or cp1252; by default, UTF-8")


def _add_run_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--feed",
        action=_Feed,
        default=[],
        metavar="[NAME=]FILE",
        help="an input: an .npy or .npz file, rows of numbers, or NAME=NUMBER; an .npz file alone gives all it names",
    )
    command.add_argument("--fetch", action="append", metavar="NAME", help="a value to give in place of the outputs")
    _add_dialect_options(command)


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="dy2static",
        description="Show, save, export, inspect and run compiled NumPy functions.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    root.add_argument("--version", action="version", version=f"dy2static {dy2static.__version__}")
    choices = root.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[[Any], Any], source: str, output: str = "", *, reports: bool = False) -> Any:
        command = choices.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(command=run)
        command.add_argument("source", help=source)
        if output:
            command.add_argument("output", help=output)
        if reports:
            command.add_argument("--json", action="store_true", help="print the report as JSON")
        command.add_argument("--traceback", action="store_true", help="show the whole traceback of an error")
        if run not in (commands.code, commands.convert):
            command.add_argument("--eval", action="store_true", help="take a Layer as it is after eval()")
        if "file.py" in source and run is not commands.code:
            _add_arguments(command)
        return command

    either = f"file.py:function, or {_SAVED}"
    add(commands.code, _FUNCTION)
    add(commands.program, either)
    add(commands.profile, _FUNCTION, reports=True)
    add(commands.save, _FUNCTION, "the file to write, such as model.d2s")
    add(commands.export, either, "the file to write, such as model.onnx")
    inspect = add(commands.inspect, _SAVED, reports=True)
    inspect.add_argument("--values", action="store_true", help="list every value that can be fetched")
    draw = add(commands.draw, either, "a .dot, .svg, .pdf or .png file")
    draw.add_argument("--block", type=int, default=0, metavar="N", help="draw only this block")
    draw.add_argument("--highlight", action="append", metavar="REGEX", help="mark the names that start with a match")
    draw.add_argument("--no-backward", action="store_true", help="leave out gradients, updates and checks")
    convert = add(commands.convert, _SAVED, "the file to write")
    convert.add_argument("--to", choices=["text", "binary"], help="by default, the form that the source is not in")
    check = add(commands.check, _SAVED, reports=True)
    _add_run_options(check)
    check.add_argument("--batch-size", type=int, default=1, metavar="N", help="each open length of a random input")
    check.add_argument("--strict", action="store_true", help="fail on any warning, such as of an all-NaN result")
    run = add(commands.run, _SAVED, reports=True)
    _add_run_options(run)
    run.add_argument("--output", metavar="FILE", help="write the results, by name, to this .npz or .csv file")
    return root
