"""The `dy2static` command."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from dy2static.cli.options import parser
from dy2static.errors import ConversionError

_PACKAGE_FOLDER = str(Path(__file__).parent.parent) + os.sep


def main(argv: Sequence[str] | None = None) -> int:
    """0 for success, 1 for a failure, which is one line on standard error, and 2 for a wrong command line."""
    options = parser().parse_args(argv)
    try:
        status: int = options.command(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as in `dy2static inspect model.d2s | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if options.traceback:
            raise
        print(f"dy2static: error: {' '.join(_one_line(error).splitlines())}", file=sys.stderr)
        return 1
    return status


def _one_line(error: Exception) -> str:
    if isinstance(error, ConversionError):
        where = f"{error.position.file}:{error.position.line}: " if error.position else ""
        return f"{where}{error.reason}" + (f" Fix: {error.fix}" if error.fix else "")
    frames = traceback.extract_tb(error.__traceback__)
    if frames[-1].filename.startswith(_PACKAGE_FOLDER) and isinstance(error, (ValueError, TypeError, ImportError)):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    libraries = (_PACKAGE_FOLDER, sys.prefix, sys.base_prefix, "<")
    users = [f"{frame.filename}:{frame.lineno}: " for frame in frames if not frame.filename.startswith(libraries)]
    return f"{''.join(users[-1:])}{type(error).__name__}: {error}"
