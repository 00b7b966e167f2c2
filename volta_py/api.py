"""The functions that users call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from volta_py.case import fields
from volta_py.case.model import Case, Extent
from volta_py.report.text import render
from volta_py.request import Path, Request
from volta_py.results import Result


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
    witness: Path | None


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
    gpu: bool


def check(ref: Path | Case, opt: Path | None = None, **options: Unpack[CheckOptions]) -> Result:
    """Compare two PTX files, or the two sides of a case. Defects are results; bad input raises `VoltaError`."""
    # Imported here, so that `import volta_py` and `volta --help` stay quick.
    from volta_py.driver import analyse

    return analyse(Request.of_check(ref, opt, fields.table(options, CheckOptions.__annotations__))).result


def audit(file: Path | Case, **options: Unpack[AuditOptions]) -> Result:
    """Look for races, deadlocks, bad accesses and unwritten values in a PTX file, or in every launch of a case."""
    from volta_py.driver import analyse

    return analyse(Request.of_audit(file, fields.table(options, AuditOptions.__annotations__))).result


def assert_equivalent(ref: Path | Case, opt: Path | None = None, **options: Unpack[CheckOptions]) -> Result:
    """As `check`, but any verdict other than `equivalent` raises AssertionError with the full report."""
    __tracebackhide__ = True
    result = check(ref, opt, **options)
    if not result.ok:
        raise AssertionError(render(result))
    return result
