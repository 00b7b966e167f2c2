"""Runs the stages in order: case, PTX, machine, prover. The only module that knows them all."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from volta_py.case.bind import Binder, BoundLaunch, Modules
from volta_py.case.buffers import Buffer
from volta_py.case.model import Case
from volta_py.isa import decode
from volta_py.limits import Deadline, Undecided
from volta_py.machine.side import run_side
from volta_py.prover.compare import Comparison
from volta_py.prover.duties import examine
from volta_py.prover.judge import Judge, Side
from volta_py.results import CaseError, Counterexample, Finding, Result, Scope, Verdict
from volta_py.terms.trace import Output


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
    elements, counterexample = 0, None
    try:
        bound = {name: binder.side(name, launches) for name, launches in sides.items() if launches}
        with _without_cycle_collection():
            elements, counterexample = _decide(binder, bound, judge, compares, options)
    except Undecided as limit:
        judge.findings.append(limit.finding)
    except (MemoryError, RecursionError):
        hint = "Use smaller sizes, or check fewer blocks with `blocks` in the case file."
        judge.findings.append(Finding(Verdict.UNKNOWN, "memory ran out, or the terms nest too deeply", hint=hint))
    finally:
        judge.worker.close()
    launches = [launch for own in bound.values() for launch in own]
    total = sum(math.prod(launch.grid) for launch in launches)
    scope = Scope(sum(len(launch.blocks or ()) or math.prod(launch.grid) for launch in launches), total, elements)
    findings = tuple(sorted(judge.findings, key=lambda finding: list(Verdict).index(finding.kind)))
    verdict = findings[0].kind if findings else Verdict.EQUIVALENT if compares else Verdict.SAFE
    return Result(
        verdict,
        findings[0].message if findings else _summary(scope, compares),
        scope,
        tuple(judge.assumptions),
        findings,
        counterexample,
        tuple(judge.notes),
        tuple(inferred),
        round(time.monotonic() - options.deadline.start, 3),
    )


def _decide(
    binder: Binder, bound: dict[str, list[BoundLaunch]], judge: Judge, compares: bool, options: Options
) -> tuple[int, Counterexample | None]:
    outputs = {name: _output(buffer) for name, buffer in binder.buffers.items() if buffer.role != "scratch"}
    runs: dict[str, list[Side]] = {name: [] for name in bound}

    def faulty() -> bool:
        return any(finding.kind.exit_status == 1 for finding in judge.findings)

    for name, launches in bound.items():
        for trace in run_side(launches, binder.buffers, binder.inputs, decode, options.deadline, options.strict):
            before, rows = len(judge.findings), trace.store.count
            runs[name].append(examine(judge, name, trace, outputs, compares and not faulty()))
            del trace
            if rows > 100_000:
                gc.collect()  # The machine's closures form cycles that hold its store.
            if len(judge.findings) > before:
                break
    complete = all(side.complete for own in runs.values() for side in own)
    assert complete or judge.findings, "a run that stops early must say why"
    if not compares or faulty() or not complete:
        return 0, None
    sampled = any(launch.blocks is not None for own in bound.values() for launch in own)
    (ref, *other_refs), (opt, *other_opts) = runs["ref"], runs["opt"]
    pairs = [(own, opt) for own in other_refs if own.outputs != ref.outputs]
    pairs += [(ref, own) for own in other_opts if own.outputs != opt.outputs]
    for pair in ((ref, opt), *pairs):
        comparison, before = Comparison(judge, outputs, *pair, sampled), len(judge.findings)
        if not comparison.pairs and not judge.findings:
            problem = (
                "the listed blocks write no output element in common" if sampled else "neither side writes an output"
            )
            raise CaseError(f"{problem}, so there is nothing to compare. Check the roles, sizes and arguments")
        comparison.run()
        if len(judge.findings) > before:
            break
    return len(comparison.pairs), comparison.counterexample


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
