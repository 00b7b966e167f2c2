"""Runs one command, and turns its outcome into output and an exit status."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from volta_py.children import cores
from volta_py.cli import flags
from volta_py.cli.progress import progress
from volta_py.limits import MAY_FORK
from volta_py.results import SCHEMA, VoltaError

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 4, 130


def command() -> NoReturn:
    """The process of the `volta` command. Its memory is not worth collecting, or taking apart at the end."""
    if sys.argv[1:2] != ["test"]:
        gc.disable()
    MAY_FORK.set(cores() > 1)
    status = main()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    # No BLAS routine is used, and starting its threads costs more than a small check.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return _run(flags.parse(arguments))
    except VoltaError as error:
        status, message = BAD_INPUT, str(error)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        traceback.print_exc()
        status, message = INTERNAL_ERROR, f"internal error, which is a bug in volta: {error!r}"
    print(f"volta: {message}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"schema": SCHEMA, "error": message}))
    return status


def _run(options: dict[str, Any]) -> int:
    if options.pop("version"):
        from importlib.metadata import version

        print(f"volta {version('volta-py')}")
        return 0
    command, as_json = options.pop("command"), options.pop("json")
    if command == "test":
        from volta_py.cli.suite import run_suite

        return run_suite(options.pop("paths"), as_json, options)
    from volta_py.cli.commands import COMMANDS

    with progress(sys.stderr):
        status, text = COMMANDS[command](options, as_json)
    with contextlib.suppress(BrokenPipeError):  # The reader, such as `head`, has seen enough.
        print(text)
    return status
