"""Seeded inputs that strain precision, range and cancellation."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from volta_py.formats import Format
from volta_py.replay import ieee
from volta_py.replay.data import Values, encoded
from volta_py.replay.families import sample
from volta_py.terms.inputs import Input, Inputs
from volta_py.terms.refs import Array

Draw = Callable[[np.random.Generator, int, Format], Array]
_SCALARS = (1.1, 0.7, 1 / 7)  # No narrow format holds these.


class Stress(NamedTuple):
    kind: str  # What a loss on these inputs is put down to.
    name: str
    draw: Draw


def smallest_normal(fmt: Format) -> float:
    return 2.0 ** (1 - fmt.bias)


def _scaled(power: int) -> Stress:
    return Stress("range", f"of size 2^{power}", lambda random, count, _: random.normal(size=count) * 2.0**power)


def _around(kind: str, centre: int) -> Stress:
    """Whole numbers, so that their sum is exact in any order, and only what is done with it differs."""
    return Stress(kind, f"near {centre}", lambda random, count, _: centre + random.integers(-2, 3, count).astype(float))


def _outliers(random: np.random.Generator, count: int, _: Format) -> Array:
    return random.normal(size=count) + 300 * (random.random(count) < 0.02)


NORMAL = Stress("precision", "of ordinary size", lambda random, count, _: random.normal(size=count))
POSITIVE = Stress("precision", "between 0.5 and 1.5", lambda random, count, _: random.uniform(0.5, 1.5, count))
SUBNORMAL = Stress(
    "flush to zero",
    "that are subnormal",
    lambda random, count, fmt: random.uniform(0.1, 1, count) * smallest_normal(fmt),
)
ALTERNATING = Stress(
    "cancellation",
    "near 4096, of both signs",
    lambda random, count, _: np.resize([4096, -4096], count) + random.normal(size=count),
)
OFFSETS = [_around("cancellation", own) for own in (4096, 2048, 512, 65536)]
SPARSE = Stress(
    "precision",
    "that are mostly zero",
    lambda random, count, _: random.normal(size=count) * (random.random(count) < 0.1),
)
SPREAD = Stress(
    "precision",
    "of many sizes",
    lambda random, count, _: random.normal(size=count) * 2.0 ** random.integers(-8, 8, count),
)
ORDINARY = [NORMAL, POSITIVE, SPARSE]
STRESSES = [
    NORMAL,
    POSITIVE,
    _around("range", 128),
    _around("range", -128),
    *OFFSETS,
    SPARSE,
    Stress("range", "with a few large ones", _outliers),
    _around("range", -2048),
    *map(_scaled, (5, 9, 20, 50, 70, -12, -30, -80)),
    SUBNORMAL,
]


def values_of(numbers: Array, owner: Input, indices: Array) -> Values:
    """The last number is for all the elements that are not listed. Each is made to meet the precondition."""
    fmt = owner.format
    bits = encoded(ieee.to_numbers(encoded(numbers.clip(owner.lowest, owner.highest), fmt), fmt), fmt)
    return Values(fmt, indices, bits[:-1], bits.item(-1))


def stressed(
    stress: Stress,
    seed: int,
    inputs: Inputs,
    sizes: list[int],
    varied: Mapping[str, Array],
    targets: Collection[str] | None = None,
) -> dict[str, Values]:
    """`varied` has the elements to draw. The `targets`, by default all float tensors, take the stress."""
    data, random = sample("normal", seed, inputs, sizes), np.random.default_rng([seed, *stress.name.encode()])
    for name, owner in inputs.by_name.items():
        if owner.format.is_float:
            count = len(varied[name]) + 1
            if name in targets if targets is not None else owner.shape:
                numbers = stress.draw(random, count, owner.format)
            else:
                numbers = (
                    NORMAL.draw(random, count, owner.format)
                    if owner.shape
                    else np.full(count, random.choice(_SCALARS), float)
                )
            data[name] = values_of(_within(numbers, owner), owner, varied[name])
    return data


def _within(numbers: Array, owner: Input) -> Array:
    """A draw that lies mostly outside a narrow precondition is moved into it, since clipping would flatten it."""
    width = owner.highest - owner.lowest
    outside = (numbers < owner.lowest) | (numbers > owner.highest)
    if 2 * outside.sum() <= len(numbers) or not math.isfinite(width) or not np.ptp(numbers):
        return numbers
    spread = (numbers - numbers.min()) * min(1, width / np.ptp(numbers))
    return np.asarray(owner.highest - spread if numbers.mean() > owner.highest else owner.lowest + spread)
