"""Finds kernels and variables by the names that people know them by."""

from __future__ import annotations

import re

from volta_py.ptx.parser import Module
from volta_py.ptx.syntax import Function
from volta_py.results import CaseError


def _components(mangled: str) -> list[str]:
    """The length-prefixed identifiers of an Itanium name, up to its template arguments or signature."""
    prefix = re.match(r"_ZZ?(N?)L?", mangled)
    if not prefix:
        return []
    parts, at = [], prefix.end()
    while digits := re.compile(r"\d+").match(mangled, at):
        at = digits.end() + int(digits.group())
        parts.append(mangled[digits.end() : at])
        if not prefix.group(1):
            break
    return parts


def plain_name(name: str) -> str:
    """`softmax` for `_Z7softmaxPf`, and `tile` for the function-local `_ZZ4gemmPfE4tile`."""
    if name.startswith("_ZZ"):
        for local in reversed(list(re.finditer(r"E(\d+)", name))):
            end = local.end() + int(local.group(1))
            if end <= len(name) and re.fullmatch(r"(_\d+)?", name[end:]):
                return name[local.end() : end]
    return (_components(name) or [name])[-1]


def find_kernel(module: Module, name: str | None, how: str) -> Function:
    """The entry called `name`, mangled or plain. `how` tells the user how to name one."""
    entries = module.entries
    if not entries:
        raise CaseError(f"{module.path}: there is no kernel (`.entry`) in this file")
    matches = entries
    if name is not None:
        matches = [entry for entry in entries if entry.name == name] or [
            entry for entry in entries if name in (plain_name(entry.name), "::".join(_components(entry.name)))
        ]
    if len(matches) == 1:
        return matches[0]
    names = [plain_name(entry.name) for entry in matches or entries]
    if len(set(names)) < len(names):
        names = [entry.name for entry in matches or entries]
    problem = f"{len(matches)} kernels to choose from" if matches else f"no kernel is called `{name}`"
    raise CaseError(f"{module.path}: {problem}. Name one with {how}: {', '.join(names)}")
