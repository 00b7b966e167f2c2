"""Runs one command, and turns its outcome into output and an exit status."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from volta_py import api
from volta_py.cli import flags
from volta_py.report.text import render
from volta_py.results import SCHEMA, VoltaError

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 4, 130


def main(arguments: Sequence[str] | None = None) -> int:
    # No BLAS routine is used, and starting its threads costs more than a small check.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = flags.parser()
    options = vars(parser.parse_args(arguments))
    if options.pop("version"):
        from importlib.metadata import version

        print(f"volta {version('volta-py')}")
        return 0
    if not options["command"]:
        parser.error("give a command: check, audit or test")
    command, as_json = options.pop("command"), options.pop("json")
    try:
        return _run(command, as_json, options)
    except VoltaError as error:
        status, message = BAD_INPUT, str(error)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        traceback.print_exc()
        status, message = INTERNAL_ERROR, f"internal error, which is a bug in volta: {error!r}"
    print(f"volta: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"schema": SCHEMA, "error": message}))
    return status


def _run(command: str, as_json: bool, options: dict[str, Any]) -> int:
    if command == "test":
        from volta_py.cli.suite import run_suite

        return run_suite(options.pop("paths"), as_json, options)
    result = api.check(**options) if command == "check" else api.audit(options.pop("file"), **options)
    print(result.to_json() if as_json else render(result))
    return result.verdict.exit_status
