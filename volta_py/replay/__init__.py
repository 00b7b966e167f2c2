"""Concrete runs: on the CPU, and on a GPU through CuPy."""
