"""Reads a TOML case file into a `Case`."""

from __future__ import annotations

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from volta_py.case import fields
from volta_py.case.fields import within
from volta_py.case.model import Case, Launch, Scalar, Tensor
from volta_py.results import CaseError, Verdict


def load_case(path: str | Path) -> Case:
    path = Path(path)
    with within(str(path)):
        try:
            data = path.read_bytes()
            encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            document = tomllib.loads(data.decode(encoding, errors="replace"))
        except OSError as error:
            raise CaseError(error.strerror) from None
        except tomllib.TOMLDecodeError as error:
            raise CaseError(f"not valid TOML: {error}") from None
        fields.table(document, ("about", "expect", "tensors", "scalars", "ref", "opt", "launch"))
        tensors, scalars = {}, {}
        with within("[tensors]"):
            for name, table in fields.table(document.get("tensors", {})).items():
                with within(name):
                    tensors[name] = _tensor(table, path.parent)
        with within("[scalars]"):
            for name, table in fields.table(document.get("scalars", {})).items():
                with within(name):
                    scalars[name] = Scalar(**fields.table(table, _keys(Scalar), ["dtype"]))
        ref, opt, launches = (_launches(document, side, path.parent) for side in ("ref", "opt", "launch"))
        expect = document.get("expect", [])
        expect = expect if isinstance(expect, list) else [expect]
        for verdict in expect:
            if verdict not in list(Verdict):
                raise fields.unknown("verdict", verdict, list(Verdict))
        return Case(tensors, scalars, ref, opt, launches, str(document.get("about", "")), tuple(expect))


def _keys(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _tensor(table: Any, folder: Path) -> Tensor:
    table = fields.table(table, _keys(Tensor), ["dtype", "shape"])
    values = table.get("values")
    if isinstance(values, str) and values != "iota":
        try:
            table["values"] = np.load(folder / values, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise CaseError(f'`values` must be a list, "iota" or a .npy file: {error}') from None
    return Tensor(**table)


def _launches(document: dict[str, Any], side: str, folder: Path) -> list[Launch]:
    tables = document.get(side, [])
    launches = []
    for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
        with within(f"[[{side}]] {number}"):
            table = fields.table(table, _keys(Launch), ["file"])
            launches.append(Launch(**{**table, "file": folder / fields.text(table["file"])}))
    return launches
