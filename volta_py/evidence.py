"""What concrete runs add to a check that ended in no proof: tests, schedules, a saved witness and a GPU's word."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from volta_py.case.bind import BoundCase
from volta_py.decision import Decision
from volta_py.replay import arrays, witnesses
from volta_py.replay.data import Data, of_assignment
from volta_py.replay.differences import Differences, differences
from volta_py.replay.emulator import emulate
from volta_py.replay.families import sample
from volta_py.replay.races import schedules
from volta_py.request import Path, Request
from volta_py.results import Verdict
from volta_py.trials import Trials, index_ranges

TRIAL_SECONDS, _SCHEDULE_SECONDS, _MAP_SECONDS = 6.0, 2.0, 30.0


class Evidence:
    """Amends the decision's findings, notes and counterexample."""

    def __init__(self, case: BoundCase, decision: Decision, request: Request) -> None:
        self.case, self.decision, self.judge, self.request = case, decision, decision.judge, request
        self.data: Data | None = None  # Inputs on which a defect shows.
        self._trials: Trials | None = None

    def gather(self) -> None:
        judge, example, trials = self.judge, self.decision.counterexample, self._trials
        if example and self.decision.faulty:
            self.data = of_assignment(example.inputs, example.defaults, judge.inputs)
        elif judge.example and self.decision.faulty:
            self.data = of_assignment(*judge.example, judge.inputs)
        elif not self.decision.faulty:
            if trials is None and judge.findings and not judge.exhausted:
                self.test()
            if (trials := self._trials) and (trials.findings or judge.findings):
                judge.findings += trials.findings
                judge.notes.update(trials.notes)
                self.data, self.decision.counterexample = trials.data, trials.counterexample
        self._show_a_race()
        if self.request.witness is not None:
            self.save(self.request.witness)
        if self.request.gpu and (example := self.decision.counterexample) and self.data is not None:
            replay = witnesses.on_gpu(
                self.case.sides, self.case.buffers, self.data, self._element(), self.request.deadline
            )
            self.decision.counterexample = replace(example, gpu=replay)

    def extent(self) -> Differences | None:
        """How far the difference reaches in the counterexample's tensor: on ordinary inputs, or on the witness."""
        example, deadline = self.decision.counterexample, self.request.deadline.share(_MAP_SECONDS, "map")
        if example is None or self.data is None:
            return None
        sides, buffers, found = self.decision.witnessed or self.case.sides, self.case.buffers, []
        for data in (self.ordinary(), self.data):
            runs = [emulate(name, launches, buffers, data, deadline) for name, launches in sides.items()]
            if all(run.complete for run in runs):
                found += [own for own in differences(*runs) if own.tensor == example.tensor]
        return max(found, key=lambda own: np.count_nonzero(own.lone | own.beyond_rounding), default=None)

    def ordinary(self) -> Data:
        return sample("normal", 0, self.case.inputs, index_ranges(self.case.buffers))

    def _element(self) -> witnesses.Element:
        example = self.decision.counterexample
        assert example is not None
        return example.tensor, int(np.ravel_multi_index(example.index, self.case.buffers[example.tensor].shape))

    def test(self) -> bool:
        """Returns whether a defect was found."""
        case, judge = self.case, self.judge
        open_layout = any(launch.program.uses("wmma.") for own in case.sides.values() for launch in own)
        if open_layout and any(finding.kind is Verdict.UNSUPPORTED for finding in judge.findings):
            return False  # The emulator's layout is not the hardware's, so what depends on it would show nothing.
        options = replace(self.decision.options, deadline=self.request.deadline.share(TRIAL_SECONDS, "testing", 0.2))
        self._trials = Trials(case.sides, case.buffers, case.inputs, self.request.compares, options)
        self._trials.run()
        return bool(self._trials.findings)

    def _show_a_race(self) -> None:
        findings, deadline = self.judge.findings, self.request.deadline.share(_SCHEDULE_SECONDS, "schedules")
        races = [number for number, own in enumerate(findings) if own.kind is Verdict.RACE]
        candidates = [own for own in (self.data, self.ordinary()) if own is not None] if races else []
        for number in races[:2]:
            for data in candidates:
                race = findings[number]
                if shown := schedules(race, self.case.sides[race.side], self.case.buffers, data, deadline):
                    findings[number], self.data = replace(race, schedules=shown), data
                    return

    def save(self, path: Path) -> None:
        about: dict[str, Any] = {}
        if not self.decision.faulty:
            self.judge.notes[f"no defect was found, so {path} was not written"] = None
            return
        data, named = self.ordinary() if self.data is None else self.data, {}
        for name, values in data.items():
            named.update(arrays.entries(name, values, self.case.inputs.by_name[name].shape))
        if self.decision.counterexample:
            sides = self.decision.witnessed or self.case.sides
            launches: dict[str, list[dict[str, Any]]] = {
                name: [
                    {"grid": own.grid, "block": own.block, "blocks": sides[name][n].blocks if sides[name] else []}
                    for n, own in enumerate(whole)
                ]
                for name, whole in self.case.sides.items()
            }
            about = {"element": self._element(), "launches": launches}
        arrays.save(path, named, about)
