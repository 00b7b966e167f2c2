"""Flattens long chains of additions with array operations, so that no Python step is spent on each term."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from volta_py.prover import intervals
from volta_py.terms import refs as r
from volta_py.terms.inputs import Inputs
from volta_py.terms.refs import Array
from volta_py.terms.store import Op, Store

_CHUNK = 1 << 16
_LONG = 8  # Rows in a chain worth flattening. The bodies of library functions have shorter ones.
_MIN_DOT = 8
_LOW = (1 << 32) - 1
_HEAD = r.KIND | r.TAG | r.SLICE
WANT_SHIFT = 56  # A key for the lifter is a ref with, here, the tag of the format that it is read in.


@dataclass(frozen=True)
class Dot:
    """A multiset of products of two input variables, sorted, so that equal sums are equal objects."""

    first: int
    second: int
    packed: bytes  # Each product as two 32-bit distances from `first` and `second`.

    def __len__(self) -> int:
        return len(self.packed) // 8

    def variables(self) -> tuple[Array, Array]:
        keys = np.frombuffer(self.packed, np.int64)
        return (keys >> 32) + self.first, (keys & _LOW) + self.second

    def bounds(self, inputs: Inputs) -> intervals.Interval:
        a, b = self.variables()
        owners = [[inputs.owner(int(end)) for end in (own.min(), own.max())] for own in (a, b)]
        x, y = ((low.lowest, low.highest) if low is high else intervals.EVERYTHING for low, high in owners)
        term = intervals.power(x, 2) if (a == b).all() else intervals.multiply(x, y)
        return intervals.multiply(term, (len(self), len(self)))


class Sums:
    """A row is inside a chain if the only use of it is to be added to, or rounded."""

    def __init__(self, store: Store, outputs: list[Array]) -> None:
        self.store = store
        self.sites, self.a, self.b, self.c = (column[: store.count] for column in store.columns)
        self.ops = np.array([site.op for site in store.sites], np.int8)
        # The high bits of an operand that is a whole row, in the format that the site expects.
        self.expects = np.array([r.make(r.ROW, site.source) for site in store.sites])
        self.adds_to = np.array([r.make(r.ROW, site.result) for site in store.sites])
        self.links = np.array(
            [site.op in (Op.ADD, Op.FMA, Op.DOT, Op.ROUND) and site.result.is_float for site in store.sites]
        )
        roots = self._find_roots(outputs)
        self.inside = np.empty(store.count, bool)
        self.members, filled = np.empty(store.count, np.int64), 0  # Root << 32 | row, for the rows of every chain.
        for start in range(0, store.count, _CHUNK):
            span = slice(start, start + _CHUNK)
            rows = np.arange(start, min(start + _CHUNK, store.count))
            self.inside[span] = roots[span] != rows
            keys = (roots[span].astype(np.int64) << 32 | rows)[self.links[self.sites[span]]]
            self.members[filled : filled + len(keys)] = keys
            filled += len(keys)
        self.members = self.members[:filled]
        self.members.sort()
        long = np.zeros(store.count, bool)
        for start in range(0, filled, _CHUNK):
            owners = self.members[start : start + _CHUNK + _LONG] >> 32
            long[owners[_LONG:][owners[_LONG:] == owners[:-_LONG]]] = True
        self.long = long.data

    def flatten(self, row: int) -> tuple[Dot | None, list[int], list[int]]:
        """A chain as a dot product of inputs, the keys of other factors two by two, and the keys of plain addends."""
        rows = np.array([row])
        if not self.inside[row]:
            start, end = self.members.searchsorted([row << 32, (row + 1) << 32])
            rows = self.members[start:end] & _LOW
        sites = self.sites[rows]
        ops, expects = self.ops[sites], self.expects[sites]
        lefts, rights, addends = [], [], []
        for op in (Op.FMA, Op.ADD, Op.ROUND, Op.DOT):
            here = ops == op
            count = np.count_nonzero(here)
            if not count:
                continue
            own, expected = (rows, expects) if count == len(rows) else (rows[here], expects[here])
            if op is Op.FMA:
                lefts.append(_keys(self.a[own], expected))
                rights.append(_keys(self.b[own], expected))
                addends.append(_keys(self.c[own], expected))
            elif op is Op.DOT:
                for site in np.unique(sites[here]).tolist():
                    (depth, right), these = self.store.sites[site].subject, rows[sites == site]
                    a, b = (
                        self.store.lists[(column[these, None] + np.arange(depth)).ravel()]
                        for column in (self.a, self.b)
                    )
                    lefts.append(_keys(a, self.expects[site]))
                    rights.append(_keys(b, r.make(r.ROW, right)))
                    addends.append(_keys(self.c[these], self.adds_to[site]))
            else:
                addends += [
                    _keys(column[own], expected) for column in ((self.a, self.b) if op is Op.ADD else (self.a,))
                ]
        plain = np.concatenate(addends)
        if not self.inside[row]:
            plain = plain[~((plain & r.KIND == r.ROW) & self.inside.take(plain & r.INDEX, mode="clip"))]
        plain = self._unrounded(plain[plain & ~(15 << WANT_SHIFT) != 0])
        products = np.flatnonzero(self._is(plain, Op.MUL))
        if len(products):
            own = plain[products] & r.INDEX
            a, b = (self._unrounded(_keys(column[own], self.expects[self.sites[own]])) for column in (self.a, self.b))
            simple = (_is_input(a) | _is_zero(a)) & (_is_input(b) | _is_zero(b))
            lefts.append(a[simple])
            rights.append(b[simple])
            plain = np.delete(plain, products[simple])
        if not lefts:
            return None, [], plain.tolist()
        a, b = (self._unrounded(np.concatenate(keys)) for keys in (lefts, rights))
        pure = _is_input(a) & _is_input(b)
        whole = pure.all()
        dot = _dot(a & r.INDEX, b & r.INDEX) if whole else _dot(a[pure] & r.INDEX, b[pure] & r.INDEX)
        if dot and whole:
            return dot, [], plain.tolist()
        rest = ~((_is_zero(a) & (_is_input(b) | _is_zero(b))) | (_is_zero(b) & _is_input(a)) | (pure & bool(dot)))
        return dot, np.stack([a[rest], b[rest]], axis=1).ravel().tolist(), plain.tolist()

    def _is(self, keys: Array, op: Op) -> Array:
        """Which keys are rows of `op`, read in the format that they are held in."""
        found: Array = _natural(keys, r.ROW) & (self.ops[self.sites.take(keys & r.INDEX, mode="clip")] == op)
        return found

    def _unrounded(self, keys: Array) -> Array:
        while (keys & r.KIND == r.ROW).any() and len(rounded := np.flatnonzero(self._is(keys, Op.ROUND))):
            rows = keys[rounded] & r.INDEX
            keys[rounded] = _keys(self.a[rows], self.expects[self.sites[rows]])
        return keys

    def _find_roots(self, outputs: list[Array]) -> Array:
        count = self.store.count
        uses, parents = np.zeros(count, np.int32), np.arange(count, dtype=np.int32)
        listed = [
            self.store.lists[at : min(at + _CHUNK, self.store.listed)] for at in range(0, self.store.listed, _CHUNK)
        ]
        for refs in (*outputs, *listed):
            uses[refs[refs & r.KIND == r.ROW] & r.INDEX] = 2
        for start in range(0, count, _CHUNK):
            span = slice(start, start + _CHUNK)
            for column, adders in ((self.a, (Op.ADD, Op.ROUND)), (self.b, (Op.ADD,)), (self.c, (Op.FMA, Op.DOT))):
                users = np.flatnonzero(column[span] & r.KIND == r.ROW)
                if not len(users):
                    continue
                refs, sites = column[span][users], self.sites[span][users]
                rows = refs & r.INDEX
                # A wrapper whose fragment is only passed on to the next `wmma` is no use of the value.
                np.add.at(uses, rows, (self.ops != Op.FRAGMENT).astype(np.int32)[sites])
                expected = np.where(
                    np.isin(self.ops, adders) & self.links, self.adds_to if column is self.c else self.expects, 0
                )
                added = refs & _HEAD == expected[sites]
                parents[rows[added]] = users[added] + start
        for start in reversed(range(0, count, _CHUNK)):
            span = slice(start, start + _CHUNK)
            own = np.arange(start, min(start + _CHUNK, count), dtype=np.int32)
            parents[span] = np.where((uses[span] == 1) & self.links[self.sites[span]], parents[span], own)
            while not np.array_equal(further := parents.take(parents[span]), parents[span]):
                parents[span] = further
        return parents


def _keys(refs: Array, expected: Array | int) -> Array:
    keys: Array = refs | (expected & r.TAG) << (WANT_SHIFT - r.TAG_SHIFT)
    return keys


def _natural(keys: Array, kind: int) -> Array:
    found: Array = (keys ^ (keys >> (WANT_SHIFT - r.TAG_SHIFT) & r.TAG)) & _HEAD == kind
    return found


def _is_input(keys: Array) -> Array:
    return _natural(keys, r.INPUT)


def _is_zero(keys: Array) -> Array:
    found: Array = keys & ~(15 << WANT_SHIFT) == 0
    return found


def _dot(a: Array, b: Array) -> Dot | None:
    if len(a) < _MIN_DOT:
        return None
    low, high = np.minimum(a, b), np.maximum(a, b)
    first, second = int(low.min()), int(high.min())
    if int(low.max()) - first >> 31 or int(high.max()) - second >> 32:
        return None
    keys = (low - first) << 32 | (high - second)
    keys.sort()
    return Dot(first, second, keys.tobytes())
