"""`--floats`: looks for an input on which the reference stays accurate and the optimised side does not."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from volta_py.case.bind import BoundCase
from volta_py.decision import Decision
from volta_py.floats.envelope import MARGIN, Envelope, Rounding
from volta_py.floats.stresses import STRESSES, SUBNORMAL, Stress, smallest_normal, stressed
from volta_py.formats import F32, Format
from volta_py.limits import Deadline, OutOfBudget
from volta_py.prover.compare import Pair
from volta_py.replay.data import Data, Values, as_assignment
from volta_py.replay.emulator import emulate, shown
from volta_py.report.text import number
from volta_py.results import Counterexample, Finding, Outcome, Replay, Verdict
from volta_py.terms.inputs import unravel
from volta_py.terms.precision import Precision, coarsest, losses
from volta_py.terms.refs import Array
from volta_py.trials import index_ranges

SECONDS = 30.0  # After these, and as long again as the proof took, no further kind of input is begun.
_RUNS, _RUN_LENGTH = 4, 12  # Neighbours share their blocks, and most of their terms.
_ALWAYS_VARIED = 1 << 16
_ACCURATE = 0.01


def spacing(values: Array, fmt: Format) -> Array:
    """One unit in the last place."""
    if not fmt.is_float:
        return np.ones(np.shape(values))
    exponents = np.frexp(np.maximum(np.nan_to_num(abs(values), posinf=0), smallest_normal(fmt)))[1]
    return np.asarray(np.ldexp(np.longdouble(1), exponents - 1 - fmt.fraction_bits))


def spread_out(pairs: list[Pair], runs: int, length: int) -> list[Pair]:
    """Some runs of neighbours from each output tensor."""
    chosen: list[Pair] = []
    for name in dict.fromkeys(own.output.name for own in pairs):
        elements = [own for own in pairs if own.output.name == name]
        starts = np.linspace(0, max(len(elements) - length, 0), runs).astype(int).tolist()
        chosen += [
            elements[at]
            for at in sorted({at for start in starts for at in range(start, min(start + length, len(elements)))})
        ]
    return chosen


def _rounding(ref: Precision, subnormal: bool) -> Rounding:
    """Flushing a subnormal result is no loss, unless the inputs are that small too."""
    formats = list(ref.formats) or [F32]
    floors = [smallest_normal(own) / 2 ** (own.fraction_bits * (subnormal or own.bias < F32.bias)) for own in formats]
    operation, addition = (
        2.0 ** -(own.fraction_bits + 1) for own in (coarsest(ref.formats) or F32, coarsest(ref.sums) or F32)
    )
    return Rounding(operation, addition, max(floors), min(own.highest for own in formats))


class _Loss(NamedTuple):
    pair: Pair
    real: float
    ref: float
    opt: float


class Accuracy:
    def __init__(self, case: BoundCase, decision: Decision, deadline: Deadline) -> None:
        self.case, self.decision, self.deadline = case, decision, deadline
        self.pairs = spread_out(decision.pairs, _RUNS, _RUN_LENGTH)
        self.envelope = Envelope(decision.judge.graph, [own.ref for own in self.pairs])
        self.sides = decision.writers([(own.output.name, own.index) for own in self.pairs])

    def run(self) -> None:
        """Amends the decision: with a finding and its counterexample, or with what was tried."""
        inputs, judge, trials = self.case.inputs, self.decision.judge, list(self._trials())
        varied = {
            name: np.union1d(self._read(self.envelope, name), np.arange(min(own.count, _ALWAYS_VARIED)))
            for name, own in inputs.by_name.items()
        }
        last, sizes, done = 2 * self.deadline.elapsed() + SECONDS, index_ranges(self.case.buffers), 0
        for stress, targets in trials:
            self.deadline.stage = f"floats, {done} of {len(trials)} inputs done"
            data = stressed(stress, done, inputs, sizes, varied, targets)
            if loss := self._loss(data, stress):
                self._report(*self._shrunk(loss, data, stress), stress, targets)
                return
            done += 1
            if self.deadline.elapsed() > last:
                break
        tried = f"{done} inputs" + f" (of {len(trials)}, for lack of time)" * (done < len(trials))
        judge.notes[
            f"floats tested, not proved: no loss of accuracy showed in {len(self.pairs)} outputs, on {tried}"
        ] = None

    def _trials(self) -> Iterator[tuple[Stress, list[str]]]:
        names = [name for name, own in self.case.inputs.by_name.items() if own.format.is_float and own.shape]
        yield from ((stress, names) for stress in (STRESSES if names else STRESSES[:2]))
        yield from ((stress, [name]) for name in names * (len(names) > 1) for stress in STRESSES[1:])

    def _read(self, envelope: Envelope, name: str) -> Array:
        owner, variables = self.case.inputs.by_name[name], envelope.variables
        return variables[(owner.first <= variables) & (variables < owner.first + owner.count)] - owner.first

    def _results(self, side: str, data: Data) -> Array:
        run = emulate(side, self.sides[side], self.case.buffers, data, self.deadline)
        self.deadline.check("testing in floating point")
        values = (run.value(own.output.name, own.index) if run.complete else None for own in self.pairs)
        return np.array([None if own is None else float(own) for own in values])

    def _loss(self, data: Data, stress: Stress, only: Pair | None = None) -> _Loss | None:
        real, rounding = self.envelope.values(data), _rounding(self.decision.precisions["ref"], stress is SUBNORMAL)
        errors = self.envelope.errors(rounding)
        units = np.array([spacing(value, own.output.format) for value, own in zip(real, self.pairs, strict=True)])
        allowed = MARGIN * errors + 2 * units * [own.output.format.is_float for own in self.pairs]
        judged = [
            at
            for at, own in enumerate(self.pairs)
            if abs(real[at]) + allowed[at] < own.output.format.highest and only in (None, own)
        ]
        opt = self._results("opt", data) if judged else real
        suspects = [at for at in judged if opt[at] is not None and not abs(opt[at] - real[at]) <= allowed[at]]
        ref = self._results("ref", data) if suspects else real
        for at in sorted(suspects, key=lambda at: -np.nan_to_num(abs(opt[at] - real[at]) / units[at], nan=math.inf)):
            if ref[at] is not None and (value := self.envelope.exactly(data, self.pairs[at].ref)) is not None:
                error = abs(ref[at] - value)
                if error <= max(_ACCURATE * abs(value), units[at]) and not abs(opt[at] - value) <= max(
                    allowed[at], MARGIN * error
                ):
                    return _Loss(self.pairs[at], value, ref[at], opt[at])
        return None

    def _shrunk(self, loss: _Loss, data: Data, stress: Stress) -> tuple[_Loss, Data]:
        """With zeros, as far as they are allowed, in what the element does not read."""
        envelope, fewer = Envelope(self.envelope.graph, [loss.pair.ref]), dict(data)
        for name, owner in self.case.inputs.by_name.items():
            if owner.format.is_float and owner.shape:
                indices = self._read(envelope, name)
                fewer[name] = Values(
                    owner.format,
                    indices,
                    data[name](indices),
                    owner.format.encode(min(max(0.0, owner.lowest), owner.highest)),
                )
        with contextlib.suppress(OutOfBudget):
            if same := self._loss(fewer, stress, loss.pair):
                return same, fewer
        return loss, data

    def _report(self, loss: _Loss, data: Data, stress: Stress, targets: list[str]) -> None:
        decision, (pair, real, ref, opt) = self.decision, loss
        kind = stress.kind if math.isfinite(opt) or stress.kind == "cancellation" else "range"
        causes = [own for own in losses(decision.precisions["ref"], decision.precisions["opt"]) if kind in own.explains]
        whose = " and ".join(f"`{own}`" for own in targets) or "the inputs"
        lines = [f"A loss of {kind}, with values of {whose} {stress.name}. `--witness FILE.npz` saves them."]
        lines += [f"Perhaps because {own.text}." for own in causes]
        places = [own.location for own in causes if own.location] or [
            own for own in (decision.origins.get(pair.opt[1].finite),) if own
        ]
        message = f"`{pair.name}` should be {number(real)}; it is {number(ref)} in ref and {number(opt)} in opt"
        locations = tuple(replace(own, role="opt") for own in dict.fromkeys(places))
        decision.judge.findings.append(Finding(Verdict.LESS_ACCURATE, message, locations, "\n".join(lines), "both"))
        index, values = unravel(pair.index, pair.output.shape), (shown(ref), shown(opt))
        inputs, defaults = as_assignment(data, self.case.inputs)
        decision.counterexample = Counterexample(
            pair.output.name, index, *values, inputs, defaults, Replay(Outcome.CONFIRMED, *values)
        )
        decision.witnessed = decision.writers([(pair.output.name, pair.index)])
