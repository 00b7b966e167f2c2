"""Accesses whose address depends on data: gathers from inputs, and case splits over few addresses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from volta_py.formats import U32, U64
from volta_py.limits import Unsupported
from volta_py.machine.group import Group
from volta_py.machine.memory import window
from volta_py.machine.regions import Region
from volta_py.machine.values import Sym, Value, take
from volta_py.results import Finding, Verdict
from volta_py.terms import refs as r
from volta_py.terms.integers import wrap
from volta_py.terms.refs import Array, spread
from volta_py.terms.store import Op, Site
from volta_py.terms.walk import postorder

if TYPE_CHECKING:
    from volta_py.machine.access import Port

MAX_CASES = 256
_KEEP_POINTERS = (Op.IADD, Op.ISUB, Op.OR, Op.SELECT, Op.STORE, Op.JOIN, Op.EXTEND)


def gather(port: Port, group: Group, base: Value, offset: int) -> list[Value] | None:
    """A load from an input that nobody writes, as a term of its index; None for any other region."""
    machine, location = port.machine, port.kind.location
    domain, region = machine.domain, _region(port, base)
    if region is None or port.space not in ("", region.space):
        return None
    port.enter(region)
    if region.input is None or region.tracked or port.size < region.input.format.size:
        return None
    if region.watcher:
        region.watcher(region, 0, region.size, False)
    fmt = region.input.format
    start = _checked_offset(port, group, region, base, offset)
    add = domain.integer(Op.IADD, U64, location)
    site = domain.store.site(Site(Op.GATHER, fmt, U64, location, subject=region.input))
    elements = [Sym(domain.store.emit(site, domain.refs(add(start, at)))) for at in range(0, port.size, fmt.size)]
    return domain.split(domain.join(elements, fmt.bits), 8 * port.size, port.format.bits)


def cases(port: Port, group: Group, base: Value, offset: int) -> Iterator[tuple[Array, Array, Value]]:
    """Concrete addresses for some lanes, each under the guard that it is the real one."""
    machine, location = port.machine, port.kind.location
    domain, count = machine.domain, len(group.lanes)
    refs = spread(domain.refs(base), count)
    options = [machine.trace.known.choices(ref) for ref in refs.tolist()]
    if None in options:
        region = _region(port, base)
        if region is None or region.size // port.align > MAX_CASES:
            raise Unsupported(
                f"the address of a {port.kind.role} depends on data" + (f", in {region.label}" if region else ""),
                "Give the tensor that holds the indices concrete `values`, or a narrow `min` and `max`.",
                machine.geometry.locate(location, group.lanes[options.index(None)]),
            )
        _checked_offset(port, group, region, base, offset)
        first = region.base - port.shift - offset
        everywhere = frozenset(range(first, first + region.size - port.size + 1, port.align))
        options = [everywhere if option is None else option for option in options]
    listed = [sorted(wrap(address, 64) for address in option or ()) for option in options]
    equal, guard = domain.compare("eq", U32 if port.shift else U64, location), machine.predicate(group)
    for column in range(max(map(len, listed))):
        pick = np.array([lane for lane in range(count) if column < len(listed[lane])])
        addresses = np.array([listed[lane][column] for lane in pick])
        yield addresses + offset, pick, domain.both(take(guard, pick), equal(Sym(refs[pick]), addresses))


def _region(port: Port, base: Value) -> Region | None:
    """The one region whose address is added into every lane's."""
    store = port.machine.domain.store

    def operands(ref: int) -> list[int]:
        if ref & r.KIND != r.ROW or (row := store.row(ref))[0].op not in _KEEP_POINTERS:
            return []
        return list(row[2:] if row[0].op in (Op.SELECT, Op.STORE) else row[1:3])

    roots = np.atleast_1d(port.machine.domain.refs(base)).tolist()
    keys = {window(ref + port.shift) for ref in postorder(roots, operands) if ref < r.LIMIT}
    regions = [port.machine.memory.windows[key] for key in keys if key in port.machine.memory.windows]
    return regions[0] if len(regions) == 1 else None


def _checked_offset(port: Port, group: Group, region: Region, base: Value, offset: int) -> Value:
    """The byte offset into `region`, with the obligations that it is inside and aligned."""
    machine, location = port.machine, port.kind.location
    domain, fmt = machine.domain, U32 if port.shift else U64
    base = domain.resize(U64, fmt.bits, location)(base) if type(base) is not Sym else base
    start = domain.integer(Op.IADD, fmt, location)(base, wrap(offset + port.shift - region.base, fmt.bits))
    outside = domain.compare("ge", fmt, location)(start, max(region.size - port.size + 1, 0))
    if region.padding:
        outside = domain.either(outside, domain.compare("lt", fmt, location)(start, region.padding))
    skewed = domain.compare("ne", fmt, location)(domain.integer(Op.AND, fmt, location)(start, port.align - 1), 0)
    for bad, kind, problem in (
        (outside, Verdict.OUT_OF_BOUNDS, "falls outside"),
        (skewed, Verdict.UNDEFINED, "is misaligned in"),
    ):

        def finding(index: int, kind: Verdict = kind, problem: str = problem) -> Finding:
            return Finding(
                kind,
                f"a {port.kind.role} whose address depends on data {problem} {region.label}",
                (machine.geometry.locate(location, group.lanes[index], port.kind.role),),
                "If such inputs cannot occur, say so with `min` and `max` on the indices.",
            )

        machine.forbid(domain.both(machine.predicate(group), bad), len(group.lanes), finding)
    return start
