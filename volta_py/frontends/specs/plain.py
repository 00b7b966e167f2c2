"""Calls a NumPy function on traced arrays."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from volta_py.formats import PRED
from volta_py.frontends.specs.arrays import Traced, first_traced, format_of, together
from volta_py.frontends.specs.tracer import Tracer


class _NumPy:
    """What `np` means in the user's file. NumPy lets no protocol take over these, so they could not hold a symbol."""

    def __init__(self, tracer: Tracer) -> None:
        self._anchor = Traced(tracer, tracer.constant(False, PRED))

    def __getattr__(self, name: str) -> Any:
        original = getattr(np, name)

        def blank(*args: Any, **keywords: Any) -> Any:
            made = original(*args, **keywords)
            if not isinstance(made, np.ndarray) or made.dtype == bool:
                return made
            made = np.full_like(made, np.nan if made.dtype.kind == "f" else 0) if name == "empty" else made
            return self._anchor.wrap(self._anchor.elements(made, format_of(made.dtype)))

        def converted(value: Any, dtype: Any = None) -> Any:
            if first_traced(value) is None:
                return original(value, dtype)
            array = value if isinstance(value, Traced) else together(value)[0]
            return array.astype(dtype or array.dtype, copy=name == "array")

        if name in ("zeros", "ones", "empty", "full"):
            return blank
        return converted if name in ("array", "asarray", "ascontiguousarray") else original


def trace(
    function: Callable[..., Any], args: Sequence[Any], tracer: Tracer, known: Callable[[Any], Traced | None]
) -> Any:
    """The user's own globals stay as they are: the function runs as a copy, over a copy of them."""
    numpy, home = _NumPy(tracer), getattr(function, "__globals__", None)
    space: dict[str, Any] = {}
    copies: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value if (own := known(value)) is None else own
        if not isinstance(value, types.FunctionType) or value.__globals__ is not home:
            return numpy if value is np else value
        if id(value) not in copies:
            cells = tuple(types.CellType() for _ in value.__closure__ or ())
            copy = copies[id(value)] = types.FunctionType(value.__code__, space, value.__name__, None, cells)
            copy.__defaults__, copy.__kwdefaults__ = tuple(map(copied, value.__defaults__ or ())), value.__kwdefaults__
            space.update({name: copied(home[name]) for name in names_in(value.__code__) if name in home})
            for cell, old in zip(cells, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # The cell is still empty.
                    cell.cell_contents = copied(old.cell_contents)
        return copies[id(value)]

    space.update(home or {})
    return copied(function)(*args)


def names_in(code: types.CodeType) -> set[str]:
    return {*code.co_names}.union(*(names_in(own) for own in code.co_consts if isinstance(own, types.CodeType)))
