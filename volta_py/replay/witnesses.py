"""Replays a counterexample in floating point: on the emulator, or on a GPU."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping

import numpy as np

from volta_py.case.bind import BoundLaunch
from volta_py.limits import Deadline
from volta_py.replay import ieee
from volta_py.replay.data import Buffers, Data
from volta_py.replay.emulator import emulate, shown
from volta_py.replay.packing import UNWRITTEN_BYTE, pack
from volta_py.results import Outcome, Replay
from volta_py.terms.integers import wrap

GPU_SECONDS = 60.0  # For each side, with the time that the driver takes to compile it.

Sides = Mapping[str, list[BoundLaunch]]
Element = tuple[str, int]  # A tensor, and a flat index.


def _compared(ref: float | str | None, opt: float | str | None) -> Replay:
    return Replay(Outcome.NOT_REPRODUCED if ref == opt else Outcome.CONFIRMED, ref, opt)


def on_emulator(sides: Sides, buffers: Buffers, data: Data, element: Element, deadline: Deadline) -> Replay:
    values = []
    for name, launches in sides.items():
        last = [own.writing_only({element[0]: np.array([element[1]])}) for own in launches[-1:]]
        run = emulate(name, [*launches[:-1], *last], buffers, data, deadline)
        if not run.complete:
            return Replay(Outcome.FAILED, detail=f"{name}: {run.findings[0].message}")
        values.append(run.value(*element))
    return _compared(*values)


def on_gpu(sides: Sides, buffers: Buffers, data: Data, element: Element, seconds: float = GPU_SECONDS) -> Replay:
    """A GPU runs every block of the grid, whichever were listed."""
    buffer, values = buffers[element[0]], list[float | str | None]()
    for name, launches in sides.items():
        if any(own.recipe for own in launches):  # A specification has no code for a GPU.
            values.append(emulate(name, launches, buffers, data, Deadline(seconds)).value(*element))
            continue
        command = [sys.executable, "-P", "-m", "volta_py.replay.device"]
        job, paths = pickle.dumps(pack(launches, buffers, data, element)), os.pathsep.join(sys.path)
        try:
            child = subprocess.run(
                command,
                input=job,
                capture_output=True,
                timeout=seconds,
                env={**os.environ, "PYTHONPATH": paths},
                check=False,
            )
            report = json.loads(child.stdout.splitlines()[-1])  # The kernel may have printed too.
        except subprocess.TimeoutExpired:
            return Replay(Outcome.FAILED, detail=f"{name} did not end within {seconds:g} s")
        except (ValueError, IndexError):
            return Replay(Outcome.FAILED, detail=f"{name}: the GPU process died with status {child.returncode}")
        if "absent" in report:
            return Replay(Outcome.NO_GPU, detail=report["absent"])
        if "error" in report:
            return Replay(Outcome.FAILED, detail=f"{name}: {report['error']}")
        fmt, starts_blank = buffer.format, buffer.input is None and buffer.constants is None
        blank = starts_blank and fmt.is_float and report["bits"] == int.from_bytes([UNWRITTEN_BYTE] * fmt.size)
        values.append(None if blank else shown(ieee.to_numbers(np.array([wrap(report["bits"], 64)]), fmt).item()))
    return _compared(*values)
