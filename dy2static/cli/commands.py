"""One function for each command. Its docstring is its help."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import warnings
from argparse import Namespace
from typing import Any, cast

import numpy as np

import dy2static
from dy2static import debug
from dy2static.cli import reports
from dy2static.cli.sources import find, import_function, names_function, parse_argument
from dy2static.common.trees import leaves
from dy2static.debug import storing
from dy2static.debug.checking import Trial, result_complaints, training_complaints, try_model
from dy2static.debug.feeds import read_feed
from dy2static.debug.rows import Dialect, read_number
from dy2static.export import documents
from dy2static.export.capture.saved_function import take_snapshot
from dy2static.export.format import archive
from dy2static.ir.printer import printable
from dy2static.ir.program import Program
from dy2static.ops.core.boxes import Model
from dy2static.programs.running import by_name


def _function(options: Namespace) -> tuple[Any, Any]:
    """A function or Layer, and its `input_spec`."""
    specs = options.arg and list(map(parse_argument, options.arg))
    module, function = import_function(options.source)
    if options.example:
        example = find(module, options.example)()
        specs = example if type(example) in (tuple, list) else [example]
    _set_mode(function, options)
    return function, specs


def _set_mode(function: Any, options: Namespace) -> None:
    if options.eval:
        layer = getattr(function, "__self__", function)
        if not isinstance(layer, Model):
            raise ValueError(f"{options.source}: it is not a Layer, so it takes no --eval")
        cast(Any, layer).eval()


def _loaded(options: Namespace) -> Any:
    loaded = dy2static.load(options.source)
    _set_mode(loaded, options)
    return loaded


def _contents(options: Namespace) -> documents.Contents:
    if names_function(options.source) and ":" in options.source:
        raise ValueError(f"{options.source}: this command takes a saved model, so run `dy2static save` first")
    if not options.eval:
        return documents.read(options.source)
    snapshot = take_snapshot(_loaded(options))
    return documents.Contents(snapshot.program, snapshot, {})


def _is_saved(options: Namespace) -> bool:
    if not names_function(options.source) and (options.arg or options.example):
        raise ValueError(f"{options.source}: a saved model keeps its inputs, so it takes no --arg or --example")
    return not names_function(options.source)


def _program(options: Namespace) -> Program:
    return (_contents(options) if _is_saved(options) else take_snapshot(*_function(options))).program


def _feed(program: Program, entries: list[tuple[str, Dialect]]) -> dict[str, Any]:
    feed: dict[str, Any] = {}
    params = {value.name: value for value in program.body.params}
    for entry, dialect in entries:
        name, equals, source = entry.partition("=")
        if equals and (name in params or not os.path.exists(entry)):
            by_name(program, {name: None})
            number = read_number(source, params[name])
            if number is None and not os.path.exists(source):
                raise ValueError(f"--feed {entry}: there is no file {source!r}, and `{name}` is {params[name].type}")
            given = read_feed(program, {name: source}, dialect) if number is None else {name: number}
        else:
            given = read_feed(program, entry, dialect)
        if twice := given.keys() & feed.keys():
            raise ValueError(f"--feed {entry}: `{min(twice)}` is given twice")
        feed |= given
    return feed


def _trial(contents: documents.Contents, options: Namespace, batch_size: int | None) -> tuple[Trial, list[str]]:
    """With the warnings about the feed files."""
    with warnings.catch_warnings(action="always", record=True) as doubts:
        feed = _feed(contents.program, options.feed)
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):  # the model may print
        return try_model(contents, feed, options.fetch, batch_size), [str(doubt.message) for doubt in doubts]


def _warn(complaints: list[str]) -> None:
    for complaint in complaints:
        print(printable(f"dy2static: warning: {complaint}"), file=sys.stderr)


def code(options: Namespace) -> None:
    """show how a function's control flow is rewritten"""
    function = import_function(options.source)[1]
    print(dy2static.to_static(function.forward if isinstance(function, Model) else function).code)


def program(options: Namespace) -> None:
    """show the Program of a function or a saved model"""
    print(_program(options))


def profile(options: Namespace) -> None:
    """run a function, and show its time by source line"""
    function, arguments = _function(options)
    if any(isinstance(leaf, dy2static.InputSpec) for leaf in leaves(arguments)):
        raise ValueError("a profile needs real data, not a spec: give --example, a function that returns the arguments")
    static = dy2static.to_static(function.forward if isinstance(function, Model) else function)
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):  # the function may print
        report = static.profile(*arguments or ())
    if options.json:
        summary = {name: getattr(report, name) for name in ("name", "seconds", "python_seconds", "runs", "samples")}
        reports.show_json(summary | {"lines": list(map(dataclasses.asdict, report.lines))})
    else:
        print(report)


def save(options: Namespace) -> None:
    """save a function or Layer to one file"""
    function, specs = _function(options)
    dy2static.save(function, options.output, specs)


def export(options: Namespace) -> None:
    """export a function, Layer or saved model to ONNX"""
    function, specs = (_loaded(options), None) if _is_saved(options) else _function(options)
    dy2static.export_onnx(function, options.output, specs)


def inspect(options: Namespace) -> None:
    """list a saved model's inputs, outputs, parameters and ops"""
    report = reports.summary(_contents(options), with_values=options.values)
    (reports.show_json if options.json else reports.show_summary)(report)


def draw(options: Namespace) -> None:
    """draw the Program of a function or a saved model"""
    blocks = _program(options).blocks
    if not 0 <= options.block < len(blocks):
        raise ValueError(f"--block {options.block}: the blocks are numbered 0 to {len(blocks) - 1}")
    with warnings.catch_warnings(action="always", record=True) as doubts:
        debug.draw_block_graphviz(blocks[options.block], options.highlight, options.output, not options.no_backward)
    _warn([str(doubt.message) for doubt in doubts])


def convert(options: Namespace) -> None:
    """convert a saved file between its binary and text forms"""
    to_text = options.to == "text" if options.to else not archive.is_text(options.source)
    documents.convert(options.source, options.output, as_text=to_text)


def check(options: Namespace) -> int:
    """verify a saved model, warn of training ops, and run one batch"""
    contents = _contents(options)
    trial, doubts = _trial(contents, options, options.batch_size)
    complaints = [*training_complaints(contents), *doubts, *result_complaints(trial)]
    passes = not (options.strict and complaints)
    if options.json:
        feed = reports.results_as_json(list(trial.feed.items()), with_values=False)
        results = reports.results_as_json(trial.fetched, with_values=bool(options.fetch))
        reports.show_json(
            {"ok": passes, "warnings": complaints, "feed": feed, "random": trial.made_up, "results": results}
        )
        return int(not passes)
    _warn(complaints)
    for name, data in trial.feed.items():
        print(f"{'random' if name in trial.made_up else 'fed'} {printable(name)}: {reports.type_name(data)}")
    for name, data in trial.fetched:
        print(f"got {printable(name)}: {reports.type_name(data)}" + (f"\n{data}" if options.fetch else ""))
    print("ok" if passes else "failed")
    return int(not passes)


def run(options: Namespace) -> None:
    """run a saved model on feed files"""
    write = {".npz": storing.write_arrays, ".csv": storing.write_table}.get((options.output or "")[-4:].lower())
    if options.output and not write:
        raise ValueError(f"--output {options.output}: end it in .npz or .csv, to say how to write the results")
    contents = _contents(options)
    trial, doubts = _trial(contents, options, None)
    _warn(doubts)
    fetched = trial.fetched if options.fetch else reports.function_results(contents, trial)
    if write:
        write(options.output, {name: data for name, data in fetched if data is not None})
    if options.json:
        reports.show_json({"results": reports.results_as_json(fetched, with_values=not options.output)})
        return
    with np.printoptions(floatmode="unique", legacy="1.25"):
        for name, data in fetched:
            print(f"{printable(name)}: {reports.type_name(data)}" + ("" if options.output else f"\n{data}"))
