"""Benchmark kernels, their cases, and the commands that time them."""
