"""Takes a case to its result: binds it, has it decided, and sums up."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from volta_py.case.bind import Binder, BoundLaunch, Modules
from volta_py.case.model import Case
from volta_py.decision import Decision, Options
from volta_py.limits import FEWER, Undecided
from volta_py.prover.judge import Judge
from volta_py.results import CaseError, Finding, Result, Scope, Verdict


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
    decision = Decision(binder, judge, compares, options)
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
