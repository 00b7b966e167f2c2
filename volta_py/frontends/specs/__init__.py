"""Traces a NumPy or PyTorch function into a recipe."""

from volta_py.frontends.specs import functions

__all__ = ["functions"]  # Importing them registers them.
