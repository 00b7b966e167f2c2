"""What a user asked for, and the case that it comes to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from volta_py.case import fields
from volta_py.case.model import Case
from volta_py.limits import DEFAULT_TIMEOUT, Deadline
from volta_py.results import CaseError

if TYPE_CHECKING:
    from volta_py.case.bind import BoundCase

Path = str | os.PathLike[str]
_LAUNCH = ("kernel", "grid", "block", "shared", "blocks")


def is_case(subject: Path | Case) -> bool:
    return isinstance(subject, Case) or os.fspath(subject).lower().endswith(".toml")


@dataclass(frozen=True)
class Request:
    """`subject` is a case, a case file, or the PTX file of each side. `flags` are the launch settings."""

    subject: Path | Case | dict[str, Path]
    compares: bool
    flags: dict[str, Any]
    deadline: Deadline
    strict: bool = False
    exact_constants: bool = False
    witness: Path | None = None
    gpu: bool = False

    @staticmethod
    def of_check(ref: Path | Case, opt: Path | None, settings: dict[str, Any]) -> Request:
        if opt is None:
            if not is_case(ref):
                raise CaseError(f"{ref}: a check needs two PTX files, or one case file (.toml)")
            return Request._of(ref, True, settings)
        if isinstance(ref, Case) or is_case(ref) or is_case(opt):
            raise CaseError("a case names both of its sides, so it takes no second file")
        return Request._of({"ref": ref, "opt": opt}, True, settings)

    @staticmethod
    def of_audit(file: Path | Case, settings: dict[str, Any]) -> Request:
        return Request._of(file if isinstance(file, Case) or is_case(file) else {"launch": file}, False, settings)

    @staticmethod
    def _of(subject: Path | Case | dict[str, Path], compares: bool, settings: dict[str, Any]) -> Request:
        with fields.within("timeout"):
            deadline = Deadline(fields.number(settings.pop("timeout", DEFAULT_TIMEOUT)))
            if not deadline.seconds > 0:
                raise CaseError("expected a positive number of seconds")
        strict, exact, gpu = (bool(settings.pop(name, False)) for name in ("strict", "exact_constants", "gpu"))
        witness = settings.pop("witness", None)
        if witness is not None and not os.path.isdir(os.path.dirname(os.path.abspath(witness))):
            raise CaseError(f"{witness}: there is no such folder")
        flags = {key: value for key, value in settings.items() if value not in (None, {})}
        return Request(subject, compares, flags, deadline, strict, exact, witness, gpu)

    @contextmanager
    def bound(self) -> Iterator[BoundCase]:
        """Complaints that are made inside name the case file."""
        from volta_py.case.bind import Modules, bind
        from volta_py.case.casefile import load_case
        from volta_py.case.infer import Flags, infer_case

        subject, modules, flags = self.subject, Modules(), self.flags
        if isinstance(subject, dict):
            sides = {}
            for side, file in subject.items():
                own: dict[str, Any] = {key: self._flag(side, key) for key in _LAUNCH}
                both, alone = (fields.table(flags.get(key, {})) for key in ("args", f"{side}_args"))
                sides[side] = Flags(file, **own, args=both, own_args=alone)
            case, inferred = infer_case(sides, modules)
            yield bind(case, self.compares, modules, inferred)
            return
        if others := [key for key in flags if not key.endswith("blocks")]:
            raise CaseError(f"`{others[0]}` is for bare PTX; a case gives its own launches")
        case = subject if isinstance(subject, Case) else load_case(os.fspath(subject))
        for side in ("ref", "opt", "launches"):
            if (blocks := self._flag(side, "blocks")) is not None:
                listed: Any = {side: [replace(launch, blocks=blocks) for launch in getattr(case, side)]}
                case = replace(case, **listed)
        with nullcontext() if isinstance(subject, Case) else fields.within(os.fspath(subject)):
            yield bind(case, self.compares, modules, [])

    def _flag(self, side: str, key: str) -> Any:
        return self.flags.get(f"{side}_{key}", self.flags.get(key))
