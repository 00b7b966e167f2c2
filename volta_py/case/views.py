"""Where the elements of an array lie: in a real array's memory, or in a tensor of a case."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from volta_py.results import CaseError
from volta_py.terms.refs import Array


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[n + 1 :]) for n in range(len(shape)))


class View(NamedTuple):
    """The offset and the strides are in elements."""

    tensor: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def is_dense(self) -> bool:
        return all(
            n == 1 or own == dense
            for n, own, dense in zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        )

    @property
    def span(self) -> tuple[int, int]:
        """From its lowest element to beyond its highest."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(min(own, 0) for own in reaches)
        return low, self.offset + sum(max(own, 0) for own in reaches) + 1 if math.prod(self.shape) else low

    def indices(self) -> Array:
        steps = np.ix_(*(np.arange(n) * stride for n, stride in zip(self.shape, self.strides, strict=True)))
        return np.asarray(sum(steps, np.int64(self.offset)))

    def of(self, flat: Array) -> Array:
        return flat[slice(*self.span)].reshape(self.shape) if self.is_dense else flat[self.indices()]


class Described(NamedTuple):
    """A NumPy or PyTorch array. Views of one allocation share `memory`."""

    memory: int
    dtype: str
    view: View
    library: str
    holder: Any  # Keeps the allocation alive, and with it the meaning of `memory`.


def described(array: Any) -> Described | None:
    if isinstance(array, np.ndarray):
        root: Any = array
        while getattr(root, "base", None) is not None:
            root = root.base
        start = array.__array_interface__["data"][0] - (
            root.__array_interface__["data"][0] if isinstance(root, np.ndarray) else 0
        )
        if any(own % array.itemsize for own in (start, *array.strides)):
            raise CaseError("the array's offset and strides must be whole elements")
        view = View("", array.shape, tuple(own // array.itemsize for own in array.strides), start // array.itemsize)
        return Described(id(root), array.dtype.name, view, "numpy", array)
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        tensor: Any = array
        view = View("", tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        return Described(
            tensor.untyped_storage()._cdata, str(tensor.dtype).removeprefix("torch."), view, "torch", array
        )
    return None
