"""Runs each case in a process of its own, and tabulates its verdict, time and memory."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from volta_py import VoltaError
from volta_py.case.casefile import load_case
from volta_py.cli.suite import find_cases

CASES = Path(__file__).resolve().parent / "cases"
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measurement:
    """The costs are those of the whole process, Python's start-up included."""

    verdict: str
    summary: str
    matches: bool
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_bytes: int = 0


def measure(path: Path, timeout: float | None = None) -> Measurement:
    """As in `volta test`, a case with no `expect` must have no defect."""
    try:
        case = load_case(path)
    except VoltaError as error:
        return Measurement("error", str(error), False)
    command = [sys.executable, "-m", "volta_py", "audit" if case.launches else "check", str(path), "--json"]
    if timeout is not None:
        command += ["--timeout", str(timeout)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    wall_seconds = time.perf_counter() - start
    try:
        report = json.loads(output)
    except ValueError:
        report = {"error": f"no report, exit status {child.returncode}"}
    verdict = report.get("verdict", "error")
    return Measurement(
        verdict,
        report.get("summary") or report["error"],
        verdict in case.expect if case.expect else child.returncode == 0,
        wall_seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * _MAXRSS_BYTES,
    )


def tabulate(paths: Iterable[Path], timeout: float | None) -> int:
    """Prints a row as each case ends, and returns the exit status: 1 if any verdict is wrong."""
    print(f"{'verdict':<16}{'expected':<9}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}  case", flush=True)
    rows = []
    for path in paths:
        row = measure(path, timeout)
        rows.append(row)
        costs = f"{row.wall_seconds:8.2f}{row.cpu_seconds:8.2f}{row.peak_bytes / 2**20:10.0f}"
        name = f"{path.absolute().parent.name}/{path.stem}"
        print(f"{row.verdict:<16}{'yes' if row.matches else 'NO':<9}{costs}  {name}", flush=True)
        if not row.matches:
            print(f"    {row.summary}", flush=True)
    right = sum(row.matches for row in rows)
    print(f"{right} of {len(rows)} as expected, in {sum(row.wall_seconds for row in rows):.1f} s")
    return int(right < len(rows))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="FOLDER_OR_CASE", help="to run after benchmarks/cases")
    parser.add_argument("--only", action="store_true", help="leave out benchmarks/cases")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for each case")
    options = parser.parse_args(arguments)
    if options.only and not options.paths:
        parser.error("--only needs a folder or a case")
    try:
        paths = find_cases(options.paths if options.only else [str(CASES), *options.paths])
    except VoltaError as error:
        parser.error(str(error))
    return tabulate(paths, options.timeout)


if __name__ == "__main__":
    sys.exit(main())
