"""The functions that users call."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypedDict, Unpack

from volta_py.case import fields
from volta_py.case.model import Case, Extent
from volta_py.limits import DEFAULT_TIMEOUT, Deadline
from volta_py.report.text import render
from volta_py.results import CaseError, Result

Path = str | os.PathLike[str]
_LAUNCH = ("kernel", "grid", "block", "shared", "blocks")


class AuditOptions(TypedDict, total=False):
    """Launch settings are for bare PTX. `args` maps parameter names or positions to numbers."""

    kernel: str | None
    grid: Extent | None
    block: Extent | None
    shared: int | None
    blocks: Sequence[Extent] | None
    args: Mapping[Any, Any] | None
    timeout: float
    strict: bool
    exact_constants: bool


class CheckOptions(AuditOptions, total=False):
    """A setting for one side overrides the one for both."""

    ref_kernel: str | None
    ref_grid: Extent | None
    ref_block: Extent | None
    ref_shared: int | None
    ref_blocks: Sequence[Extent] | None
    ref_args: Mapping[Any, Any] | None
    opt_kernel: str | None
    opt_grid: Extent | None
    opt_block: Extent | None
    opt_shared: int | None
    opt_blocks: Sequence[Extent] | None
    opt_args: Mapping[Any, Any] | None


def check(ref: Path | Case, opt: Path | None = None, **options: Unpack[CheckOptions]) -> Result:
    """Compare two PTX files, or the two sides of a case. Defects are results; bad input raises `VoltaError`."""
    settings = fields.table(options, CheckOptions.__annotations__)
    if opt is None:
        if not isinstance(ref, Case) and not _is_case_file(ref):
            raise CaseError(f"{ref}: a check needs two PTX files, or one case file (.toml)")
        return _run(ref, True, settings)
    if isinstance(ref, Case) or _is_case_file(ref) or _is_case_file(opt):
        raise CaseError("a case names both of its sides, so it takes no second file")
    return _run({"ref": ref, "opt": opt}, True, settings)


def audit(file: Path | Case, **options: Unpack[AuditOptions]) -> Result:
    """Look for races, deadlocks, bad accesses and unwritten values in a PTX file, or in every launch of a case."""
    settings = fields.table(options, AuditOptions.__annotations__)
    return _run(file if isinstance(file, Case) or _is_case_file(file) else {"launch": file}, False, settings)


def assert_equivalent(ref: Path | Case, opt: Path | None = None, **options: Unpack[CheckOptions]) -> Result:
    """As `check`, but any verdict other than `equivalent` raises AssertionError with the full report."""
    __tracebackhide__ = True
    result = check(ref, opt, **options)
    if not result.ok:
        raise AssertionError(render(result))
    return result


def _is_case_file(path: Path) -> bool:
    return os.fspath(path).lower().endswith(".toml")


def _run(subject: Path | Case | dict[str, Path], compares: bool, settings: dict[str, Any]) -> Result:
    with fields.within("timeout"):
        deadline = Deadline(fields.number(settings.pop("timeout", DEFAULT_TIMEOUT)))
        if not deadline.seconds > 0:
            raise CaseError("expected a positive number of seconds")
    # Imported here, so that `import volta_py` and `volta --help` stay quick.
    from volta_py.case.bind import Modules
    from volta_py.case.casefile import load_case
    from volta_py.case.infer import Flags, infer_case
    from volta_py.decision import Options
    from volta_py.driver import analyse, undecided
    from volta_py.limits import Undecided

    options = Options(deadline, bool(settings.pop("strict", False)), bool(settings.pop("exact_constants", False)))
    settings, modules = {key: value for key, value in settings.items() if value not in (None, {})}, Modules()
    if isinstance(subject, dict):
        sides = {}
        for side, file in subject.items():
            own: dict[str, Any] = {key: settings.get(f"{side}_{key}", settings.get(key)) for key in _LAUNCH}
            both, alone = (fields.table(settings.get(key, {})) for key in ("args", f"{side}_args"))
            sides[side] = Flags(file, **own, args=both, own_args=alone)
        try:
            case, inferred = infer_case(sides, modules)
        except Undecided as limit:
            return undecided(limit)
        return analyse(case, compares, options, modules, inferred)
    if settings:
        raise CaseError(f"`{next(iter(settings))}` is for bare PTX; a case gives its own launches")
    case = subject if isinstance(subject, Case) else load_case(os.fspath(subject))
    with nullcontext() if isinstance(subject, Case) else fields.within(os.fspath(subject)):
        return analyse(case, compares, options, modules)
