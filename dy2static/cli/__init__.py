"""The `dy2static` command."""

from __future__ import annotations

import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from dy2static.cli import commands
from dy2static.cli.options import parser
from dy2static.cli.sources import names_function
from dy2static.common import own_code
from dy2static.common.errors import ConversionError
from dy2static.export.capture.examples import UnknownArgument
from dy2static.ir.printer import printable


def main(argv: Sequence[str] | None = None) -> int:
    """0 for success, 1 for a failure, which is one line on standard error, and 2 for a wrong command line."""
    options = parser().parse_args(argv)
    try:
        _refuse_to_overwrite_source(options)
        status: int = options.command(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as in `dy2static inspect model.d2s | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if options.traceback:
            raise
        message = " ".join([*_one_line(error).splitlines(), *(f"({note})" for note in getattr(error, "__notes__", ()))])
        print(f"dy2static: error: {printable(message)}", file=sys.stderr)
        return 1
    return status


def _refuse_to_overwrite_source(options: Namespace) -> None:
    """Only `convert` may, since it loses nothing."""
    source = options.source.rpartition(":")[0] if names_function(options.source) else options.source
    output = None if options.command is commands.convert else getattr(options, "output", None)
    if output and os.path.exists(output) and os.path.exists(source) and os.path.samefile(source, output):
        raise ValueError(f"{output}: the output would replace the source")


def _one_line(error: Exception) -> str:
    if isinstance(error, UnknownArgument):
        return f"{error.args[0]}: give one --arg for each argument, such as --arg 'float32[batch,3]', or --example"
    if isinstance(error, ConversionError):
        where = f"{error.position.file}:{error.position.line}: " if error.position else ""
        return f"{where}{error.reason}" + (f" Fix: {error.fix}" if error.fix else "")
    frames = traceback.extract_tb(error.__traceback__)
    if frames[-1].filename.startswith(own_code.FOLDER) and isinstance(error, (ValueError, TypeError, ImportError)):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    libraries = (own_code.FOLDER, sys.prefix, sys.base_prefix, "<")
    users = [f"{frame.filename}:{frame.lineno}: " for frame in frames if not frame.filename.startswith(libraries)]
    return f"{''.join(users[-1:])}{type(error).__name__}: {error}"
