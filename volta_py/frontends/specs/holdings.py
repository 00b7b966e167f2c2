"""Finds the arrays that a function can reach, other than through its arguments."""

from __future__ import annotations

import gc
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

_LIBRARIES = {*sys.stdlib_module_names, "volta_py", "numpy", "torch", "triton", "scipy", "_pytest", "pytest"} - {
    "__main__"
}


def is_array(value: Any) -> bool:
    return issubclass(type(value), (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray)))


def names_in(code: types.CodeType) -> set[str]:
    return {*code.co_names}.union(*(names_in(own) for own in code.co_consts if isinstance(own, types.CodeType)))


def _is_users(name: object) -> bool:
    return str(name).partition(".")[0] not in _LIBRARIES


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, types.FunctionType):
        names = names_in(value.__code__) if _is_users(value.__globals__.get("__name__")) else set()
        mentioned = [value.__globals__[own] for own in names if own in value.__globals__]
        modules = [vars(own) for own in mentioned if inspect.ismodule(own) and _is_users(own.__name__)]
        mentioned += [space[own] for space in modules for own in names if own in space]
        return [*mentioned, value.__closure__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if _is_users(value.__module__) else ()
    opaque = types.ModuleType | types.FrameType | types.CodeType | types.BuiltinFunctionType
    return () if isinstance(value, opaque) else gc.get_referents(value)


def held_arrays(root: Any) -> Iterator[Any]:
    seen, waiting = {id(root): root}, [root]
    while waiting:
        if is_array(value := waiting.pop()):
            yield value
            continue
        fresh = {id(own): own for own in _parts(value) if id(own) not in seen and own is not None}
        seen |= fresh
        waiting += fresh.values()
