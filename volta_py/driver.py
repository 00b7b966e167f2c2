"""Runs the stages in order: case, PTX, machine, prover. The only module that knows them all."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from volta_py.case.bind import Binder, BoundLaunch, Modules
from volta_py.case.buffers import Buffer
from volta_py.case.model import Case
from volta_py.grids.classes import classify, listing, obstacle
from volta_py.grids.layout import Layout
from volta_py.grids.members import Inseparable
from volta_py.grids.pairing import pick
from volta_py.grids.steps import surveying
from volta_py.grids.survey import Survey
from volta_py.isa import decode
from volta_py.limits import FEWER, Deadline, Undecided
from volta_py.machine.scheduler import Plan
from volta_py.machine.side import run_side
from volta_py.prover.compare import Comparison
from volta_py.prover.duties import examine
from volta_py.prover.judge import Judge, Side
from volta_py.results import CaseError, Counterexample, Finding, Result, Scope, Verdict
from volta_py.terms.refs import Array
from volta_py.terms.store import OverBudget
from volta_py.terms.trace import Output

CLASS_BLOCKS = 8  # Classes are tried from this many blocks,
PLAIN_THREADS, _PLAIN_ROWS = 1 << 14, 1 << 20  # unless a run of them all is no larger than this.
_COLLECTED_ROWS = 1 << 22


@dataclass(frozen=True)
class Options:
    deadline: Deadline
    strict: bool = False
    exact_constants: bool = False


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """A run makes millions of long-lived tuples, which the collector would walk again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def analyse(case: Case, compares: bool, options: Options, modules: Modules, inferred: Sequence[str] = ()) -> Result:
    """Audit every side of the case, and with `compares` compare `ref` with `opt`."""
    sides = {"ref": case.ref, "opt": case.opt, "launch": case.launches}
    if case.launches and (case.ref or case.opt):
        raise CaseError("a case has either [[launch]] tables or [[ref]] and [[opt]] tables, not both")
    if compares and not (case.ref and case.opt):
        raise CaseError(
            "a check needs both [[ref]] and [[opt]]" + "; use `volta audit` for [[launch]]" * bool(case.launches)
        )
    if not any(sides.values()):
        raise CaseError("there is no [[launch]] to audit")
    binder = Binder(case, modules)
    judge = Judge(binder.inputs, options.exact_constants, options.deadline)
    bound: dict[str, list[BoundLaunch]] = {}
    decision = _Decision(binder, judge, compares, options)
    try:
        bound = {name: binder.side(name, launches) for name, launches in sides.items() if launches}
        with _without_cycle_collection():
            decision.make(bound)
    except Undecided as limit:
        judge.findings.append(limit.finding)
    except (MemoryError, RecursionError):
        judge.findings.append(Finding(Verdict.UNKNOWN, "memory ran out, or the terms nest too deeply", hint=FEWER))
    finally:
        judge.worker.close()
    launches = [launch for own in bound.values() for launch in own]
    total = sum(math.prod(launch.grid) for launch in launches)
    scope = Scope(
        sum(len(launch.blocks or ()) or math.prod(launch.grid) for launch in launches), total, decision.elements
    )
    findings = tuple(sorted(judge.findings, key=lambda finding: list(Verdict).index(finding.kind)))
    verdict = findings[0].kind if findings else Verdict.EQUIVALENT if compares else Verdict.SAFE
    return Result(
        verdict,
        findings[0].message if findings else _summary(scope, compares),
        scope,
        tuple(judge.assumptions),
        findings,
        decision.counterexample,
        tuple(judge.notes),
        tuple(inferred),
        round(time.monotonic() - options.deadline.start, 3),
    )


class _Decision:
    """Runs the sides, examines each, and compares them."""

    def __init__(self, binder: Binder, judge: Judge, compares: bool, options: Options) -> None:
        self.binder, self.judge, self.compares, self.options = binder, judge, compares, options
        self.outputs = {name: _output(buffer) for name, buffer in binder.buffers.items() if buffer.role != "scratch"}
        self._garbage = 0  # In rows.
        self.elements = 0
        self.counterexample: Counterexample | None = None

    def make(self, bound: dict[str, list[BoundLaunch]]) -> None:
        """Small grids are simply run. Large ones go by classes of blocks, or else are run if they can be."""
        launches = [launch for own in bound.values() for launch in own]
        blocks = [math.prod(launch.grid) for launch in launches]
        reason = ""
        if all(launch.blocks is None for launch in launches) and max(blocks) >= CLASS_BLOCKS:
            reason = next(filter(None, map(obstacle, bound.values())), "")
            threads = max(count * math.prod(launch.block) for count, launch in zip(blocks, launches, strict=True))
            if not reason and threads <= PLAIN_THREADS:
                with suppress(OverBudget), self._undone_on_failure():
                    return self._plainly(bound, _PLAIN_ROWS)
            try:
                if not reason:
                    with self._undone_on_failure():
                        return self._by_classes({name: launch for name, (launch,) in bound.items()})
            except Inseparable as failure:
                reason = str(failure)
        self._plainly(bound, reason=reason)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        judge = self.judge
        try:
            yield
        except (OverBudget, Inseparable):
            judge.findings, judge.assumptions, judge.notes = [], {}, {}
            raise

    def _faulty(self) -> bool:
        return any(finding.kind.exit_status == 1 for finding in self.judge.findings)

    def _run(
        self,
        name: str,
        launches: list[BoundLaunch],
        budget: int | None = None,
        survey: Survey | None = None,
        wanted: Mapping[str, Array] | None = None,
        reason: str = "",
    ) -> list[Side]:
        binder, judge, options, sides = self.binder, self.judge, self.options, []
        steps, memory = (surveying(survey, decode), survey.memory) if survey else (decode, None)
        options.deadline.stage = f"{name}, {survey.progress}" if survey else name
        plan = Plan(options.strict, budget, reason)
        for trace in run_side(launches, binder.buffers, binder.inputs, steps, options.deadline, plan, memory):
            before = len(judge.findings)
            self._garbage += trace.store.count + trace.store.listed + _COLLECTED_ROWS // 16
            if wanted is not None:
                trace.outputs = {own: trace.outputs[own].among(wanted[own]) for own in trace.outputs}
            if survey and trace.complete:
                survey.finish()
            sides.append(examine(judge, name, trace, self.outputs, self.compares and not self._faulty()))
            del trace
            if self._garbage > _COLLECTED_ROWS:
                self._garbage = 0
                gc.collect()  # The machine's closures form cycles that hold its store.
            if len(judge.findings) > before:
                break
        assert all(side.complete for side in sides) or judge.findings, "a run that stops early must say why"
        return sides

    def _plainly(self, bound: dict[str, list[BoundLaunch]], budget: int | None = None, reason: str = "") -> None:
        runs = {name: self._run(name, launches, budget, reason=reason) for name, launches in bound.items()}
        if not self.compares or self._faulty() or not all(side.complete for own in runs.values() for side in own):
            return
        sampled = any(launch.blocks is not None for own in bound.values() for launch in own)
        (ref, *other_refs), (opt, *other_opts) = runs["ref"], runs["opt"]
        pairs = [(own, opt) for own in other_refs if own.outputs != ref.outputs]
        pairs += [(ref, own) for own in other_opts if own.outputs != opt.outputs]
        before = len(self.judge.findings)
        for pair in ((ref, opt), *pairs):
            self._compare(*pair, sampled)
            if len(self.judge.findings) > before:
                break

    def _compare(self, ref: Side, opt: Side, sampled: bool) -> None:
        self.options.deadline.stage = ""
        comparison = Comparison(self.judge, self.outputs, ref, opt, sampled)
        if not comparison.pairs and not self.judge.findings:
            problem = (
                "the listed blocks write no output element in common" if sampled else "neither side writes an output"
            )
            raise CaseError(f"{problem}, so there is nothing to compare. Check the roles, sizes and arguments")
        comparison.run()
        self.elements, self.counterexample = len(comparison.pairs), comparison.counterexample

    def _by_classes(self, launches: dict[str, BoundLaunch]) -> None:
        sides = {name: Side(name, True) for name in launches}
        layouts = [self._survey(launch, sides[name]) for name, launch in launches.items()]
        if not self.compares or self.judge.findings or layouts[0] is None or layouts[1] is None:
            return
        picks = pick(layouts[0], layouts[1], self.binder.buffers)
        for side, layout, blocks in zip(sides.values(), layouts, picks.blocks, strict=True):
            assert layout is not None
            for batch in layout.batches(blocks):
                side.absorb(*self._run(side.name, [listing(launches[side.name], batch)], wanted=picks.elements))
            side.keep_only(picks.elements)
        if not self.judge.findings:
            self._compare(sides["ref"], sides["opt"], sampled=False)
            assert self.elements == sum(map(len, picks.elements.values())), "a picked element is written"
            self.elements = picks.covered

    def _survey(self, launch: BoundLaunch, side: Side) -> Layout | None:
        """Examine one block of each class, and look for races between all of them."""

        def run(leader: BoundLaunch, survey: Survey) -> None:
            side.absorb(*self._run(side.name, [leader], survey=survey))

        try:
            classes = classify(launch, self.binder.buffers, run)
            layout = None if classes is None else Layout(classes)
            if layout and layout.clash:
                tensor, *blocks = layout.clash
                self._run(side.name, [listing(launch, sorted(blocks))])
                raise Inseparable(f"several of its blocks update the same part of `{tensor}`")
        except Inseparable:
            if self._faulty():
                return None
            raise
        return layout


def _output(buffer: Buffer) -> Output:
    source, constants = buffer.input, buffer.constants

    def initial(index: int) -> int:
        return source.ref + index if source else int(constants(np.array([index]))[0]) if constants else 0

    starts = initial if source or constants else None
    return Output(buffer.name, buffer.format, buffer.shape, buffer.role == "in", source is not None, starts)


def _summary(scope: Scope, compares: bool) -> str:
    blocks = (
        f"{scope.blocks_checked:,} of {scope.blocks_total:,} blocks"
        if scope.blocks_checked < scope.blocks_total
        else "the whole grid"
    )
    if not compares:
        return f"no schedule has a race, deadlock, bad access or unwritten value, in {blocks}"
    count = scope.elements_checked
    return f"{count:,} output element{'s are' if count > 1 else ' is'} equal for all inputs, over {blocks}"


def undecided(limit: Undecided) -> Result:
    """The result when a limit is met before there is even a case."""
    return Result(limit.kind, limit.finding.message, Scope(), findings=(limit.finding,))
