"""The real values of some outputs on one input, and how far rounding could move them with their sums in any order."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from volta_py.prover import exact
from volta_py.prover.graph import MINUS_ONE, ONE, Graph, Kind, Node, variables_of
from volta_py.prover.judge import Element
from volta_py.prover.simulate import Simulator
from volta_py.replay import ieee
from volta_py.replay.data import Data
from volta_py.terms.inputs import Inputs
from volta_py.terms.refs import Array

MARGIN = 16  # Only an error of so many times the estimate counts as a loss.
_EXACT_SUM = 4  # Roundings that are allowed for in a sum that needs none, since a running mean is as good.


class Rounding(NamedTuple):
    """Of the reference: the relative error of an operation and of an addition, the absolute error, and the range."""

    operation: float
    addition: float
    floor: float
    highest: float


class _Sum(NamedTuple):
    """Through nested additions, since they too may be done in another order."""

    terms: int
    mass: float
    inherited: float
    whole: bool


def numbers_at(data: Data, inputs: Inputs, variables: Array) -> Array:
    numbers = np.zeros(len(variables), np.longdouble)
    for name, owner in inputs.by_name.items():
        at = slice(*variables.searchsorted([owner.first, owner.first + owner.count]))
        numbers[at] = ieee.to_numbers(data[name](variables[at] - owner.first), owner.format)
    return numbers


class _Exactly(dict[int, Any]):
    def __init__(self, data: Data, inputs: Inputs) -> None:
        self.data, self.inputs = data, inputs

    def __missing__(self, variable: int) -> Any:
        owner = self.inputs.owner(variable)
        self[variable] = mpq(
            ieee.to_numbers(self.data[owner.name](np.array([variable - owner.first])), owner.format).item()
        )
        return self[variable]

    def setdefault(self, variable: int, _: Any = None) -> Any:
        return self[variable]


class Envelope(Simulator):
    def __init__(self, graph: Graph, elements: list[Element]) -> None:
        super().__init__(graph, [node for written, value in elements for node in (written, *value[:4])])
        self.elements = elements
        self._data: Data = {}

    def values(self, data: Data) -> Array:
        """NaN for an element that is unwritten, undefined or not finite."""
        self._data, self._batch = data, numbers_at(data, self.graph.inputs, self.variables)[:, None]
        self._values = found = {node: own[..., 0] for node, own in self.run(self._batch).items()}
        ordinary = (
            found[written] == 1 and all(found[own] == 0 for own in value[1:4]) for written, value in self.elements
        )
        return np.array(
            [found[value.finite] if fine else np.nan for (_, value), fine in zip(self.elements, ordinary, strict=True)]
        )

    def exactly(self, data: Data, element: Element) -> float | None:
        """In rational or interval arithmetic."""
        node = element[1].finite
        value = exact.evaluate(self.graph, self.graph.cone([node]), _Exactly(data, self.graph.inputs), {})[node]
        return None if value is None else exact.to_float(value)

    def errors(self, rounding: Rounding) -> Array:
        """For the last `values`. An error is infinite where a branch or an overflow may go either way."""
        errors: dict[Node, Any] = {}
        sums: dict[Node, _Sum] = {}
        with np.errstate(all="ignore"):
            for node in self.cone:
                if self.graph.kinds[node] in (Kind.SUM, Kind.DOT, Kind.WEIGHTED):
                    own = sums[node] = self._sum(node, errors, sums, rounding)
                    # The first is the typical growth. With the margin, the second is the worst case.
                    growth = (
                        _EXACT_SUM
                        if own.whole and own.mass * rounding.addition < 1
                        else max(own.terms**0.5, own.terms / MARGIN)
                    )
                    error = (
                        own.inherited + growth * rounding.addition * own.mass
                        if own.mass < rounding.highest
                        else math.inf
                    )
                else:
                    error = self._error(node, [errors[arg] for arg in self.graph.args[node]], rounding)
                errors[node] = error if np.ndim(error) or error == error else math.inf
        return np.array(
            [
                math.inf if any(errors[own] for own in (written, *value[1:4])) else errors[value.finite]
                for written, value in self.elements
            ]
        )

    def _evaluate(self, node: Node, args: list[Array], batch: Array) -> Any:
        if self.graph.kinds[node] is not Kind.GATHER:
            return super()._evaluate(node, args, batch)
        table, index = self.graph.data[node], args[0].item()
        return (
            numbers_at(self._data, self.graph.inputs, np.array([table.first + int(index)]))
            if 0 <= index < table.count
            else np.nan
        )

    def _inputs(self, variables: Array) -> Array:
        found: Array = self._batch[self.variables.searchsorted(variables), 0]
        return found

    def _sum(self, node: Node, errors: dict[Node, Any], sums: dict[Node, _Sum], rounding: Rounding) -> _Sum:
        graph, values, nested = self.graph, self._values, list[_Sum]()
        args, data = graph.args[node], graph.data[node]
        if graph.kinds[node] is Kind.SUM:
            pairs = list(zip(args[::2], args[1::2], strict=True))
            added = [a if b in (ONE, MINUS_ONE) else b if a in (ONE, MINUS_ONE) else None for a, b in pairs]
            nested = [sums[own] for own in added if own in sums]
            pairs = [pair for pair, own in zip(pairs, added, strict=True) if own not in sums]
            terms = np.array([values[a] * values[b] for a, b in pairs])
            inherited = sum(abs(values[a]) * errors[b] + (abs(values[b]) + errors[b]) * errors[a] for a, b in pairs)
        elif graph.kinds[node] is Kind.DOT:
            terms, inherited = np.multiply(*map(self._inputs, data.variables())), 0
        else:
            factors = self._inputs(variables_of(data))
            terms, inherited = values[args[0]] * factors, (errors[args[0]] * abs(factors)).sum()
        count, mass = np.count_nonzero(terms), abs(terms).sum()
        own = _Sum(
            int(count),
            mass,
            inherited + 2 * rounding.operation * mass + rounding.floor * count,
            bool((terms == np.rint(terms)).all()),
        )
        counts, masses, inherits, wholes = zip(own, *nested, strict=True)
        return _Sum(sum(counts), sum(masses), sum(inherits), all(wholes))

    def _error(self, node: Node, below: list[Any], rounding: Rounding) -> Any:
        value, args = self._values[node], [self._values[arg] for arg in self.graph.args[node]]
        match self.graph.kinds[node]:
            case Kind.CONST | Kind.INPUT:
                return 0
            case Kind.WEIGHTS:
                return np.array(below)
            case Kind.MAX | Kind.MIN | Kind.NOT | Kind.AND:
                return max(below)
            case Kind.SELECT:
                return math.inf if below[0] else below[1 if args[0] else 2]
            case Kind.LESS | Kind.EQUAL:
                return 0 if not sum(below) or abs(args[0] - args[1]) > MARGIN * sum(below) else math.inf
            case Kind.LITERAL | Kind.CALL if not args:
                return rounding.operation * abs(value)
            case Kind.CALL | Kind.INVERSE:
                reach, name = MARGIN * below[0], self.graph.data[node]
                ends = self._evaluate(node, [args[0] + np.array([-reach, reach])], self._batch)
                moved = reach if name in ("sin", "cos") else abs(ends - value).max()
                if name in ("floor", "rint", "pow2", "length"):
                    return math.inf if moved else 0
                if (name is None and reach >= abs(args[0])) or not abs(value) < rounding.highest:
                    return math.inf
                return moved / MARGIN + 2 * rounding.operation * abs(value) + rounding.floor
            case Kind.BITS:
                return math.inf if below[0] else 0
        return 0 if MARGIN * max(below, default=0) < 0.5 else math.inf  # The rest are functions of integers.
