"""What the outputs should be, and how far from that they may lie."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from volta_py.contracts.model import Tolerance
from volta_py.contracts.subjects import Subject
from volta_py.floats.accuracy import spacing, spread_out
from volta_py.floats.envelope import Envelope
from volta_py.formats import Format
from volta_py.limits import Undecided
from volta_py.replay import ieee
from volta_py.replay.data import Data
from volta_py.replay.emulator import Emulation
from volta_py.terms.refs import Array

_RUNS, _RUN_LENGTH = 16, 64  # Of the elements whose real values are worked out.


class Numbers(NamedTuple):
    """Some elements of a tensor. `surely(index)` is a slower and exact value of one, or None if it has none."""

    indices: Array
    values: Array
    surely: Callable[[int], float | None] | None = None

    def where(self, kept: Array) -> Numbers:
        return Numbers(self.indices[kept], self.values[kept], self.surely)


Expected = dict[str, Numbers]


def numbers(bits: Array, fmt: Format) -> Array:
    """In a type that holds 64-bit integers too, where the platform has one."""
    return ieee.to_numbers(bits, fmt).astype(np.longdouble)


def outputs(run: Emulation) -> Expected:
    return {name: Numbers(own.indices, numbers(own.bits, own.format)) for name, own in run.written.items()}


def allowed(tolerance: Tolerance, values: Array, fmt: Format) -> Array:
    if not fmt.is_float:
        return np.full(np.shape(values), tolerance.integer)
    return np.asarray(tolerance.absolute + tolerance.relative * abs(values) + tolerance.ulp * spacing(values, fmt))


class Reals:
    """The reference's outputs with no rounding."""

    def __init__(self, subject: Subject) -> None:
        decision = subject.analysis.decision
        if subject.case.ref and not (decision and decision.pairs):
            decision = subject.changed(opt=subject.case.ref).analysis.decision
        if not (decision and decision.pairs):
            raise Undecided("the real values of the outputs are not known", "They need a [[ref]] that can be proved.")
        self.pairs = {(own.output.name, own.index): own for own in spread_out(decision.pairs, _RUNS, _RUN_LENGTH)}
        self.envelope = Envelope(decision.judge.graph, [own.ref for own in self.pairs.values()])

    def __call__(self, data: Data) -> Expected:
        def surely(tensor: str) -> Callable[[int], float | None]:
            return lambda index: self.envelope.exactly(data, self.pairs[tensor, index].ref)

        values = self.envelope.values(data)
        names, indices = map(np.array, zip(*self.pairs, strict=True))
        return {own: Numbers(indices, values, surely(own)).where(names == own) for own in dict.fromkeys(names.tolist())}
