"""Builds a case from bare PTX files and launch flags, and lists what it inferred."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from volta_py.case import fields
from volta_py.case.bind import MAX_SHARED, Modules, declared_block, parameter_names
from volta_py.case.fields import within
from volta_py.case.model import Case, Extent, Launch, Ptx, Scalar, Tensor
from volta_py.ptx.names import plain_name, titles
from volta_py.ptx.program import Program
from volta_py.ptx.syntax import Function
from volta_py.ptx.usage import Usage, usages
from volta_py.results import CaseError


@dataclass(frozen=True)
class Flags:
    """One side's launch, as far as the user gave it. `args` is keyed by parameter name or position."""

    file: str | os.PathLike[str]
    kernel: str | None = None
    grid: Extent | None = None
    block: Extent | None = None
    shared: int | str | None = None
    blocks: Sequence[Extent] | None = None
    args: Mapping[Any, Any] = field(default_factory=dict)
    own_args: Mapping[Any, Any] = field(default_factory=dict)  # Those given for this side alone.


def infer_case(sides: dict[str, Flags], modules: Modules) -> tuple[Case, list[str]]:
    inferred: list[str] = []
    programs = {}
    for side, flags in sides.items():
        module = modules.module(flags.file)
        kernel = modules.kernel(
            flags.file, flags.kernel, "--kernel" if len(sides) == 1 else f"--kernel or --{side}-kernel"
        )
        programs[side] = modules.program(module, kernel)
        if flags.kernel is None:
            inferred.append(f"{side}: kernel `{plain_name(kernel.name)}`, the only one in its file")
    names = {side: parameter_names(sides[side].file, program.kernel) for side, program in programs.items()}
    others = [(programs[side], names[side]) for side in sides]
    given = {side: _given(sides[side], program, others) for side, program in programs.items()}
    used = {side: usages(program) for side, program in programs.items()}
    tensors: dict[str, Tensor] = {}
    scalars: dict[str, Scalar] = {}
    missing: list[str | int] = []
    for position in range(max(map(len, used.values()))):
        spelt = next((own[position] for own in names.values() if any(own[position : position + 1])), "")
        name = spelt if spelt and spelt not in (*tensors, *scalars, "null") else f"arg{position}"
        open_sides = [side for side in sides if position < len(used[side]) and position not in given[side]]
        uses = [used[side][position] for side in open_sides]
        for side in open_sides:
            parameter = programs[side].kernel.parameters[position]
            if parameter.dimensions and parameter.size > 2:
                raise CaseError(f"parameter {position} of {side} is a struct, which only a case file can describe")
            given[side][position] = name
        if not uses:
            continue
        fmt = max(uses, key=lambda use: (use.typed, use.format.is_float)).format
        if any(use.is_pointer for use in uses):
            if any(not use.is_pointer and use.typed for use in uses):
                raise CaseError(f"parameter {position} is a pointer on one side only; pair them up in a case file")
            tensors[name] = Tensor(fmt.name, role=_role(uses))
            inferred.append(f"{name}: an unbounded {fmt.name} tensor, role `{tensors[name].role}`")
        elif any(use.steers for use in uses):
            missing.append(spelt or position)
        else:
            scalars[name] = Scalar(fmt.name)
            inferred.append(f"{name}: a symbolic {fmt.name}")
    needs = [f"--arg {position}=VALUE" for position in missing]
    reasons = [f"parameter {position} steers a branch or an address" for position in missing]
    blockless = [s for s in sides if sides[s].block is None and declared_block(programs[s].kernel) is None]
    if blockless:
        needs.insert(0, "--block THREADS" if len(blockless) == len(sides) else f"--{blockless[0]}-block THREADS")
        reasons.insert(0, "the PTX does not give the block size")
    if needs:
        raise CaseError(f"{'; '.join(reasons)}. Add {' '.join(needs)}")
    launches = {side: [_launch(side, sides[side], programs[side], given[side], inferred)] for side in sides}
    if len(sides) == 1:
        return Case(tensors, scalars, launches=next(iter(launches.values()))), inferred
    return Case(tensors, scalars, launches["ref"], launches["opt"]), inferred


def steering(flags: Flags, program: Program) -> list[int]:
    """The positions of the integers that need a value, and have none."""
    given = _given(flags, program, [])
    return [n for n, use in enumerate(usages(program)) if use.steers and not use.is_pointer and n not in given]


def each_kernel(ptx: Ptx, args: Mapping[Any, Any]) -> dict[str, tuple[str, dict[Any, Any]]]:
    """By its title, the name of each kernel and those of `args` that it has. A lone kernel has no title."""
    entries = Modules().module(ptx).entries
    if len(entries) + len(ptx.templates) < 2:
        return {"": ("", {})}
    positions = [_positions(own, parameter_names(ptx, own)) for own in entries]
    for key in (key for key in args if not any(str(key) in own for own in positions)):
        with within(f"--arg {key}"):
            raise fields.unknown("parameter", key, {name: None for own in positions for name in own})
    kernels = {
        title: (entry.name, {key: value for key, value in args.items() if str(key) in own})
        for title, entry, own in zip(titles(entries), entries, positions, strict=True)
    }
    return kernels | {name: (name, {}) for name in ptx.templates}


def _positions(kernel: Function, names: Sequence[str]) -> dict[str, int]:
    spellings = ((str(n), f"arg{n}", own.name, names[n]) for n, own in enumerate(kernel.parameters))
    return {name: n for n, own in enumerate(spellings) for name in own if name}


def _role(uses: list[Usage]) -> str:
    if not any(use.written for use in uses):
        return "in"
    return "inout" if any(use.read for use in uses) else "out"


def _given(flags: Flags, program: Program, others: list[tuple[Program, Sequence[str]]]) -> dict[int, Any]:
    """The `--arg` values by position. Parameters pair up by position, so either side's name will do."""
    positions: dict[str, int] = {}
    for other, names in (*others, (program, parameter_names(flags.file, program.kernel))):
        positions.update(_positions(other.kernel, names))
    given = {}
    for key, value in (*flags.args.items(), *flags.own_args.items()):
        with within(f"--arg {key}"):
            if str(key) not in positions:
                raise fields.unknown("parameter", key, positions)
            if key in flags.own_args and positions[str(key)] >= len(program.kernel.parameters):
                raise CaseError(f"this side's kernel has only {len(program.kernel.parameters)} parameters")
            given[positions[str(key)]] = value if value == "null" else fields.number(value)
    return given


def _launch(side: str, flags: Flags, program: Program, given: dict[int, Any], inferred: list[str]) -> Launch:
    if flags.block is None:
        inferred.append(f"{side}: block {list(declared_block(program.kernel) or ())}, as the PTX declares")
    if flags.grid is None:
        inferred.append(f"{side}: a grid of one block")
    shared = 0
    if flags.shared is not None:
        with within("--shared"):
            shared = fields.integer(flags.shared)
    elif any(variable.space == "shared" and not variable.size for variable in program.variables):
        shared = MAX_SHARED
        inferred.append(f"{side}: {shared} bytes of dynamic shared memory, the most a block can have")
    args = [given[position] for position in range(len(program.kernel.parameters))]
    grid, blocks = 1 if flags.grid is None else flags.grid, "all" if flags.blocks is None else flags.blocks
    return Launch(flags.file, args, grid, flags.block, program.kernel.name, shared, blocks)
