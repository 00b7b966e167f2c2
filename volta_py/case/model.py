"""A case as plain data: tensors, scalars and the launches of each side."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Extent = int | str | Sequence[int]


@dataclass(frozen=True)
class Tensor:
    """A dense row-major tensor. With no shape it is unbounded. `values` is an array, a flat list or "iota"."""

    dtype: str
    shape: Sequence[int] | None = None
    role: str = "in"
    fill: float | None = None
    values: Any = None
    min: float | None = None
    max: float | None = None


@dataclass(frozen=True)
class Scalar:
    """A symbolic argument: the verdict holds for every value from `min` to `max`."""

    dtype: str
    min: float | None = None
    max: float | None = None


@dataclass(frozen=True)
class Launch:
    """One kernel launch. `args` and `globals` take the same items as in a case file."""

    file: str | os.PathLike[str]
    args: Sequence[Any] = ()
    grid: Extent = 1
    block: Extent | None = None
    kernel: str | None = None
    shared: int = 0
    blocks: str | Sequence[Extent] = "all"
    globals: Mapping[str, float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """`ref` and `opt` are the two sides of a check; `launches` is the one side of an audit."""

    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    scalars: Mapping[str, Scalar] = field(default_factory=dict)
    ref: Sequence[Launch] = ()
    opt: Sequence[Launch] = ()
    launches: Sequence[Launch] = ()
    about: str = ""
    expect: Sequence[str] = ()
