"""The lark grammar of PTX, shipped as package data."""

from pathlib import Path

GRAMMAR = Path(__file__).with_name("ptx.lark")
