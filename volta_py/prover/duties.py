"""Settles what one side owes by itself: guarded defects, unwritten values, and writes that must agree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from volta_py.formats import PRED, UNSIGNED, Format
from volta_py.limits import OutOfBudget, Undecided
from volta_py.prover.extended import wild
from volta_py.prover.graph import FALSE, ONE, Kind, Node
from volta_py.prover.judge import THOROUGH_FAILURES, Judge, Side
from volta_py.prover.lift import Lifter, is_suspect
from volta_py.prover.witness import Claim, Witness
from volta_py.results import Finding, Verdict
from volta_py.terms import refs as r
from volta_py.terms.inputs import element_name
from volta_py.terms.store import Op
from volta_py.terms.trace import Agree, Obligation, Output, Trace, Written, grouping
from volta_py.terms.walk import postorder

_SEARCH_SECONDS = 4.0


@dataclass(frozen=True)
class _Duty:
    claim: Claim
    finding: Callable[[], Finding]


def examine(judge: Judge, name: str, trace: Trace, outputs: Mapping[str, Output], keep: bool) -> Side:
    """Report the side's findings. With `keep`, its outputs are lifted for a comparison if one can follow."""
    side = Side(name, trace.complete)
    keep = keep and not any(finding.kind.exit_status == 1 for finding in trace.findings)
    written = [contents.refs for contents in trace.outputs.values()]
    suspect = is_suspect(trace, written + [own.values for own in trace.obligations if isinstance(own, Written)])
    owed = [own for own in trace.obligations if suspect or not isinstance(own, Written)]
    if owed or (written and (suspect or keep)):
        lifter, duties = Lifter(trace, judge.extended, judge.deadline, written), list[_Duty]()
        side.origins = lifter.origins
        tasks = [_obligation(judge, lifter, own) for own in owed]
        tasks += [_output(judge, lifter, outputs[own], side) for own in trace.outputs if suspect or keep]
        for task in tasks:
            try:
                duties += task
            except OutOfBudget:
                raise
            except Undecided as limit:
                trace.report(limit.finding)
                side.complete = False
        _discharge(judge, duties, trace, side)
        functions = (f"the library's {own} is read as the function that it approximates" for own in lifter.functions)
        judge.assumptions.update(dict.fromkeys(functions))
    for site in trace.known.disputed:
        message = "IEEE arithmetic and real arithmetic give different integers, or take different branches, here"
        hint = "The constants that meet here are rounded. Compute the index or the bound in integers."
        trace.report(Finding(Verdict.UNKNOWN, message, (site.location,) if site.location else (), hint))
    known = {(own.side, grouping(own)) for own in judge.findings}  # From other runs of this side.
    judge.findings += [replace(own, side=name) for own in trace.findings if (name, grouping(own)) not in known]
    judge.assumptions.update({**trace.assumptions, **judge.extended.assumptions})
    judge.notes.update(trace.notes)
    judge.exhausted |= trace.exhausted
    return side


def _discharge(judge: Judge, duties: list[_Duty], trace: Trace, side: Side) -> None:
    duties = list({duty.claim: duty for duty in reversed(duties)}.values())[::-1]
    prover = judge.prover([[node for duty in duties for node in duty.claim.nodes]])
    refuted, undecided = set[object](), dict[object, Finding]()
    failures, last = 0, math.inf
    for duty in duties:
        if judge.deadline.elapsed() > last:
            break
        finding = duty.finding()
        place = finding.kind, tuple(location.line for location in finding.locations)
        outcome = place in refuted or prover.settle(duty.claim, [], failures < THOROUGH_FAILURES)
        if isinstance(outcome, Witness):
            refuted.add(place)
            judge.example = judge.example or judge.assignment(outcome)
            example = f"For example with {judge.describe_input(outcome)}." if outcome.inputs else ""
            trace.report(replace(finding, hint="\n".join(filter(None, (example, finding.hint)))))
        elif not outcome:
            # There can be no proof now, so the rest is only a search for a defect.
            failures, last = failures + 1, min(last, judge.deadline.elapsed() * 1.5 + _SEARCH_SECONDS)
            hint = "Narrow the inputs with `min` and `max`, or give concrete `values`."
            undecided.setdefault(
                place, Finding(Verdict.UNKNOWN, f"could not rule out that {finding.message}", finding.locations, hint)
            )
    for place_, finding in undecided.items():
        if place_ not in refuted:
            trace.report(finding)
    if not refuted and (vacuous := judge.take_liberties(prover, [duty.claim for duty in duties], [side])):
        trace.report(vacuous)
    # The paths that end at a defect were cut off, so the outputs mean nothing unless no input takes them.
    side.complete &= not refuted and not undecided
    if not refuted and not undecided:
        trace.notes.update((own.note, None) for own in trace.obligations if isinstance(own, Agree))


def _format(lifter: Lifter, refs: tuple[int, ...], bits: int) -> Format:
    """The format that some values were computed in, looking through selects."""
    store = lifter.store

    def arms(ref: int) -> tuple[int, ...]:
        return store.row(ref)[2:] if ref & r.KIND == r.ROW and store.row(ref)[0].op in (Op.SELECT, Op.STORE) else ()

    held = (r.format_of(ref) for ref in postorder(refs, arms) if ref >= r.LIMIT and not ref & r.SLICE)
    return next((fmt for fmt in held if fmt.is_float and fmt.bits == bits), UNSIGNED[bits])


def _obligation(judge: Judge, lifter: Lifter, obligation: Obligation) -> Iterator[_Duty]:
    columns = [obligation.guards]
    columns += [obligation.values] if isinstance(obligation, Written) else []
    columns += [obligation.first, obligation.second] if isinstance(obligation, Agree) else []
    rows, firsts = np.unique(np.stack(columns, axis=1), axis=0, return_index=True)
    classes: dict[int, int] = {}  # Equality is transitive, so a spanning tree of the unguarded pairs will do.

    def representative(ref: int) -> int:
        while classes.setdefault(ref, ref) != ref:
            ref = classes[ref]
        return ref

    for (guard_ref, *refs), index in zip(rows.tolist(), firsts.tolist(), strict=True):
        guard, finding = wild(lifter.lift(guard_ref, PRED)).finite, partial(obligation.describe, index)
        if guard == FALSE:
            continue
        if isinstance(obligation, Agree):
            a, b = refs
            if representative(a) == representative(b):
                continue
            if guard_ref == 1:
                classes[representative(a)] = representative(b)
            yield from (_Duty(claim, finding) for claim in _agreement(judge, lifter, a, b, 8 * obligation.size, guard))
        elif not refs:
            yield _Duty(Claim(ONE, guard=guard), finding)
        elif refs[0] >= r.LIMIT and (unwritten := wild(lifter.lift(refs[0], _natural(refs[0]))).unwritten):
            yield _Duty(Claim(unwritten, guard=guard), partial(_unwritten, judge, unwritten, finding))


def _natural(ref: int) -> Format:
    return UNSIGNED[8 * r.slice_of(ref)[1]] if ref & r.SLICE else r.format_of(ref)


def _agreement(judge: Judge, lifter: Lifter, a: int, b: int, bits: int, guard: Node) -> list[Claim]:
    if (
        min(a, b) >= r.LIMIT
        and a & r.SLICE
        and a & (r.SLICE | r.TAG) == b & (r.SLICE | r.TAG)
        and r.format_of(a).is_float
    ):
        a, b, bits = a & ~r.SLICE, b & ~r.SLICE, r.format_of(a).bits
    fmt = _format(lifter, (a, b), bits)
    x, y = (wild(lifter.number(lifter.lift(ref, fmt), fmt)) for ref in (a, b))
    return judge.same(x, y, guard) + [Claim(x.unwritten, y.unwritten, guard)] * (x.unwritten != y.unwritten)


def _unwritten(judge: Judge, condition: Node, use: Callable[[], Finding]) -> Finding:
    graph, finding = judge.graph, use()
    origins = dict.fromkeys(graph.data[node] for node in graph.cone([condition]) if graph.kinds[node] is Kind.UNWRITTEN)
    return replace(
        finding,
        message=f"a value that was never written, from {' or '.join(origins)}, reaches {finding.message}",
        hint="Write it first, or replace it with a select: multiplying it by zero does not clear a NaN.",
    )


def _output(judge: Judge, lifter: Lifter, output: Output, side: Side) -> Iterator[_Duty]:
    contents, store = lifter.trace.outputs[output.name], lifter.store
    elements = side.outputs[output.name] = {}
    for index, ref in zip(contents.indices.tolist(), contents.refs.tolist(), strict=True):
        blank = output.initial(index) if output.initial and output.read_only else contents.blank
        written, value = lifter.written(ref, blank, output.format)
        elements[index] = written, wild(lifter.number(value, output.format))
        if (unwritten := elements[index][1].unwritten) and written:
            location = store.row(ref)[0].location if ref & r.KIND == r.ROW else None
            use = f"`{element_name(output.name, output.shape, index)}`"
            finding = partial(Finding, Verdict.UNINITIALIZED, use, (location or lifter.trace.stores[output.name],))
            yield _Duty(Claim(unwritten, guard=written), partial(_unwritten, judge, unwritten, finding))
