"""Kernel contracts: what a kernel promises, held to clause by clause."""
