"""Builds a case from launches whose arguments are arrays, and from a specification to hold them against."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from volta_py.case import fields
from volta_py.case.bind import Modules, in_order, parameter_names
from volta_py.case.fields import within
from volta_py.case.model import Case, Launch, Ptx, Scalar, Spec, Tensor
from volta_py.case.views import View, described
from volta_py.frontends.memories import Memory, Use, memories_of, place_of, settings_of, unused
from volta_py.frontends.preparation import Compiler
from volta_py.ptx.usage import Usage, usages
from volta_py.results import CaseError


def case_of(sides: Mapping[str, Any], compiler: Compiler, modules: Modules) -> tuple[Case, list[str]]:
    """Each side is a list of launches, or else a `Spec`."""
    specs = [name for name, side in sides.items() if isinstance(side, Spec)]
    if len(specs) == len(sides):
        raise CaseError("a specification takes its tensors from a launch, so one side must be a launch")
    given = {
        name: _scalars_in([getattr(own, "args", ()) for own in side])
        for name, side in sides.items()
        if name not in specs
    }
    calls = _Calls(compiler, modules, given)
    launches = {name: calls.side(name, side) for name, side in sides.items() if name not in specs}
    calls.find_tensors()
    steps: dict[str, list[Any]] = {name: [calls.trace(sides[name], name)] for name in specs}
    if not specs:
        calls.pair_sides()
    steps |= {name: [replace(own, args=calls.item(own.args)) for own in side] for name, side in launches.items()}
    shapes = (
        f"{name}: {fields.dtype(own.dtype).name}{list(own.shape or ())}, {own.role}"
        for name, own in calls.tensors.items()
    )
    case = Case(calls.tensors, calls.scalars, steps.get("ref", ()), steps.get("opt", ()), steps.get("launch", ()))
    return case, [f"tensors: {'; '.join(shapes)}", *calls.inferred]


def _plain(name: str) -> str:
    return name.lower().removesuffix("_ptr").removesuffix("_desc").removeprefix("d_")


def _scalars_in(item: Any) -> set[int]:
    if isinstance(item, Mapping | list | tuple):
        return set[int]().union(*map(_scalars_in, item.values() if isinstance(item, Mapping) else item))
    return {id(item)} if isinstance(item, Scalar) else set()


class _Calls:
    def __init__(self, compiler: Compiler, modules: Modules, given: Mapping[str, set[int]]) -> None:
        """`given` has the identities of each side's scalars."""
        self.compiler, self.modules = compiler, modules
        self._scalar_names: dict[int, str] = {}
        self._unpaired = {
            side: own.difference(*(given[other] for other in given if other != side)) for side, own in given.items()
        }
        self.uses: list[Use] = []
        self.memories: list[Memory] = []
        self.tensors: dict[str, Tensor] = {}
        self.scalars: dict[str, Scalar] = {}
        self.numbers: dict[str, Any] = {}  # The concrete arguments, by name.
        self.inferred: list[str] = []

    def side(self, side: str, launches: Sequence[Launch]) -> list[Launch]:
        """With a `Use` in place of each array."""
        result = []
        for launch in launches:
            with within(side):
                launch = self.compiler.launch(fields.instance(launch, Launch))
                kernel = self.modules.kernel(launch.file, launch.kernel, "`kernel`")
                used = usages(self.modules.program(self.modules.module(launch.file), kernel))
                with within("args"):
                    items, names = in_order(launch, kernel), parameter_names(launch.file, kernel)
                    args = [
                        self._noted(*own, side)
                        for own in zip(items, (own or f"arg{n}" for n, own in enumerate(names)), used, strict=False)
                    ]
            self.numbers = {**(launch.file.constants if isinstance(launch.file, Ptx) else {}), **self.numbers}
            result.append(replace(launch, args=args + items[len(args) :]))
        return result

    def _noted(self, item: Any, name: str, usage: Usage, side: str) -> Any:
        if placed := place_of(item):
            self.uses.append(Use(name, side, *placed, usage.read or not usage.written, usage.written))
            return self.uses[-1]
        if isinstance(item, Scalar):
            return self._scalar_names.get(id(item)) or self._new_scalar(item, name, side)
        if isinstance(item, dict):
            return {key: self._noted(own, name, usage, side) for key, own in item.items()}
        if isinstance(item, int | float):
            self.numbers.setdefault(name, item)
        return (
            [self._noted(own, name, usage, side) for own in item]
            if isinstance(item, list)
            else "null"
            if item is None
            else item
        )

    def _new_scalar(self, scalar: Scalar, name: str, side: str) -> str:
        """Two that are alike, and that each only one side is given, are one if their parameters have one name."""
        other, alone = self.scalars.get(name), self._unpaired
        if side == "opt" and other == scalar and id(scalar) in alone["opt"] and id(other) in alone.get("ref", ()):
            alone["ref"].remove(id(other))
            self.inferred.append(f"opt's `{name}` is ref's")
        else:
            self.scalars[name := unused(name, list(self.scalars))] = scalar
        self._scalar_names[id(scalar)] = name
        return name

    def item(self, item: Any) -> Any:
        """As in a case file."""
        if isinstance(item, Use):
            name = item.view.tensor
            return {"tensor": name, "offset": item.view.offset} if item.view.offset else name
        if isinstance(item, dict):
            return {key: self.item(own) for key, own in item.items()}
        return list(map(self.item, item)) if isinstance(item, list) else item

    def find_tensors(self) -> None:
        self.memories = memories_of(self.uses)
        for memory in self.memories:
            with within(f"`{memory.name}`"):
                self.tensors[memory.name], lines = memory.tensor()
            self.inferred += lines

    def _set_role(self, memory: Memory, role: str) -> None:
        """Unless the user has."""
        if (tensor := self.tensors[memory.name]).role == "in":
            bounds: dict[str, Any] = {} if role == "inout" else {"min": None, "max": None}
            self.tensors[memory.name] = replace(tensor, role=role, **bounds)

    def _starts_read(self, memory: Memory) -> bool:
        """Whether the first launch of a side to touch it reads it."""
        firsts = [next(use for use in memory.uses if use.side == side) for side in memory.sides]
        return any(use.read for use in firsts) or len({use.view for use in memory.uses}) > 1

    def pair_sides(self) -> None:
        """Two launches may each be given an array of their own for the same purpose."""
        for own in [memory for memory in self.memories if memory.sides == {"opt"}]:
            alike = [
                other
                for other in self.memories
                if other.sides == {"ref"}
                and other.written == own.written
                and other.uses[0].view[1:] == own.uses[0].view[1:]
                and fields.dtype(self.tensors[other.name].dtype) is fields.dtype(self.tensors[own.name].dtype)
                and self.tensors[other.name].shape == self.tensors[own.name].shape
                and not (self._passed_on(other) or self._passed_on(own))
            ]
            if alike:
                other = min(alike, key=lambda memory: _plain(memory.uses[0].name) != _plain(own.uses[0].name))
                self._merge(own, other)
        for memory in (own for own in self.memories if own.written):
            lone = memory.sides in ({"ref"}, {"opt"}) and self._passed_on(memory)
            self._set_role(memory, "scratch" if lone else "inout" if self._starts_read(memory) else "out")

    @staticmethod
    def _passed_on(memory: Memory) -> bool:
        return memory.uses[0].written and not memory.uses[0].read and any(use.read for use in memory.uses[1:])

    def _merge(self, own: Memory, other: Memory) -> None:
        mine, theirs = self.tensors.pop(own.name), self.tensors[other.name]
        if settings_of(mine) != settings_of(theirs) or mine.values is not theirs.values:
            names = f"ref's `{other.uses[0].name}` and opt's `{own.uses[0].name}`"
            raise CaseError(f"{names} are described differently. Pass both the same object")
        self.inferred.append(f"opt's `{own.uses[0].name}` is ref's `{other.uses[0].name}`")
        for use in own.uses:
            use.view = use.view._replace(tensor=other.name)
        other.uses += own.uses
        self.memories.remove(own)

    def _view_of(self, array: Any) -> View | None:
        place = placed[1] if isinstance(array, Tensor) and (placed := place_of(array)) else described(array)
        return next((view for own in self.memories if place and (view := own.view(place))), None)

    def _named(self) -> dict[str, Any]:
        views = {use.name: use.view for use in reversed(self.uses)}
        return {**self.numbers, **{name: name for name in self.scalars}, **views}

    def _given(self, item: Any) -> Any:
        if isinstance(item, str):
            if item not in self._named():
                raise fields.unknown("argument of the launch", item, self._named())
            return self._named()[item]
        if isinstance(item, Scalar):
            return self._given(self._scalar_names.get(id(item), repr(item)))
        if place_of(item) and (view := self._view_of(item)) is None:
            raise CaseError("an array is not among the launch's arguments")
        return view if place_of(item) else item

    def _arguments(self, function: Any) -> list[Any]:
        """By name if the launch has all the names; else its inputs, in order."""
        held = (
            {self._view_of(own) for own in function.state_dict().values()} if hasattr(function, "state_dict") else set()
        )
        firsts = {use.view: use for use in reversed(self.uses)}
        inputs = [
            view
            for view, use in sorted(firsts.items(), key=lambda own: self.uses.index(own[1]))
            if use.read and view not in held
        ]
        pure = [view for view in inputs if not firsts[view].written]
        try:
            parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        except (TypeError, ValueError):
            return pure or inputs
        positional = [own for own in parameters if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)]
        required = [own.name for own in positional if own.default is own.empty]
        if any(own.kind is own.VAR_POSITIONAL for own in parameters):
            return pure or inputs
        named = {_plain(name): own for name, own in self._named().items() if not isinstance(own, View) or own in inputs}
        named |= {name: own for name, own in self._named().items() if not isinstance(own, View) or own in inputs}
        found = [named.get(name, named.get(_plain(name))) for name in required]
        if None not in found:
            return found
        values = {
            name: own
            for name, own in zip(required, found, strict=True)
            if own is not None and not isinstance(own, View)
        }
        count = len(required) - len(values)
        rest = [*(pure if len(pure) >= count else inputs), *(own for own in self.scalars if own not in values.values())]
        if len(rest) < count:
            advice = "Say which with `volta.Spec(function, args=[...])`"
            raise CaseError(f"it takes {', '.join(required)}, but the launch has only {len(rest)} inputs. {advice}")
        return [values[name] if name in values else rest.pop(0) for name in required]

    def trace(self, spec: Spec, side: str) -> Any:
        from volta_py.frontends.specs.specification import Tracing, fits, function_of, library_of

        with within(side):
            function = function_of(spec)
            library = library_of(
                spec, function, next((use.place.library for use in self.uses if use.place.library), None)
            )
            args = self._arguments(function) if spec.args is None else list(map(self._given, fields.items(spec.args)))
            tracing = Tracing(function, library, self.tensors, self.scalars, True)
            results = tracing.call(
                args, {name: self._given(own) for name, own in fields.table(spec.parameters).items()}, self._view_of
            )
            if spec.returns is not None:
                targets = list(
                    map(self._given, spec.returns if isinstance(spec.returns, list | tuple) else [spec.returns])
                )
                if not all(isinstance(own, View) for own in targets):
                    raise CaseError("`returns` takes tensors of the launch")
            else:
                written = [use for use in self.uses if use.written or self.tensors[use.view.tensor].role != "in"]
                passed = {own.name for own in self.memories if self._passed_on(own)}
                free, targets = (
                    list(dict.fromkeys(use.view for use in sorted(written, key=lambda use: use.view.tensor in passed))),
                    [],
                )
                for result in results:
                    if (view := next((own for own in free if fits(result.shape, own.shape)), None)) is None:
                        shapes = ", ".join(f"`{own.tensor}` {list(own.shape)}" for own in free) or "nothing more"
                        raise CaseError(
                            f"`{tracing.name}` returns shape {list(result.shape)}, but the launch writes {shapes}"
                        )
                    targets.append(free.pop(free.index(view)))
            recipe = tracing.finish(results, targets)
        names = {use.view: use.name for use in reversed(self.uses)}
        shown = (
            ", ".join(names.get(own, own.tensor) if isinstance(own, View) else str(own) for own in items)
            for items in (targets, args)
        )
        self.inferred.append(f"{side}: {next(shown)} = {tracing.name}({next(shown)})")
        for memory in self.memories:
            if memory.name in recipe.outputs:
                others = any(not use.written for use in memory.uses) and not self._passed_on(memory)
                self._set_role(memory, "inout" if memory.name in recipe.reads or others else "out")
            elif memory.written and memory.name not in recipe.reads and self.tensors[memory.name].role == "in":
                self._set_role(memory, "scratch")
                self.inferred.append(f"`{memory.name}` is not compared, since `{tracing.name}` does not return it")
        return recipe
