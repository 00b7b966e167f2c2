"""`volta test`: runs case files and compares each verdict with its `expect`."""

from __future__ import annotations

import json
import sys
import textwrap
import time
import traceback
from pathlib import Path
from typing import Any

from volta_py import api
from volta_py.case.casefile import load_case
from volta_py.cli.progress import progress
from volta_py.report.text import render
from volta_py.results import SCHEMA, CaseError, VoltaError

_NOT_CASES = ("pyproject.toml", "ruff.toml", "Cargo.toml")


def find_cases(paths: list[str]) -> list[Path]:
    found = []
    for path in map(Path, paths):
        inside = (
            [own for own in sorted(path.rglob("*.toml")) if own.name not in _NOT_CASES] if path.is_dir() else [path]
        )
        inside = [own for own in inside if not any(part[0] == "." for part in own.relative_to(path).parts)]
        if not inside or not path.exists():
            raise CaseError(f"{path}: " + ("there is no case file (.toml) here" if path.exists() else "no such file"))
        found += inside
    return found


def run_suite(paths: list[str], as_json: bool, options: dict[str, Any]) -> int:
    """Exits 0 if every case passes; else 4 after a crash, 2 after bad input, and 1 after a wrong verdict."""
    start, rows, status = time.monotonic(), [], 0
    for path in find_cases(paths):
        row: dict[str, Any] = {"file": str(path), "passed": False}
        try:
            case = load_case(path)
            with progress(sys.stderr):
                result = (api.audit if case.launches else api.check)(path, **options)
            passed = result.verdict in case.expect if case.expect else result.ok
            row.update(passed=passed, expect=case.expect, result=result.to_dict())
            line = f"{result.verdict:<15}{result.seconds:6.1f} s  {path}"
            detail = "" if passed else f"expected {' or '.join(case.expect) or 'no defect'}\n{render(result)}"
            status = max(status, not passed)
        except Exception as error:
            bad_input = isinstance(error, VoltaError)
            line, detail = f"{'error':<25}{path}", str(error) if bad_input else traceback.format_exc()
            row["error"], status = detail, max(status, 2 if bad_input else 4)
        rows.append(row)
        if not as_json:
            print(
                f"{'ok  ' if row['passed'] else 'FAIL'}  {line}",
                *[textwrap.indent(detail, "      ")] * bool(detail),
                sep="\n",
                flush=True,
            )
    count = sum(row["passed"] for row in rows)
    totals = {"passed": count, "failed": len(rows) - count, "seconds": round(time.monotonic() - start, 3)}
    print(
        json.dumps({"schema": SCHEMA, **totals, "cases": rows}, indent=2)
        if as_json
        else "{passed} passed, {failed} failed".format(**totals)
    )
    return int(status)
