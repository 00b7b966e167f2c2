"""Proves two NVIDIA GPU kernels equivalent, or shows the input, race or deadlock that sets them apart."""

from volta_py.api import assert_equivalent, audit, check
from volta_py.case.model import Case, Launch, Scalar, Tensor
from volta_py.results import (
    CaseError,
    Counterexample,
    Finding,
    Location,
    PtxError,
    Replay,
    Result,
    Schedule,
    Scope,
    Verdict,
    VoltaError,
)

__all__ = [
    "Case",
    "CaseError",
    "Counterexample",
    "Finding",
    "Launch",
    "Location",
    "PtxError",
    "Replay",
    "Result",
    "Scalar",
    "Schedule",
    "Scope",
    "Tensor",
    "Verdict",
    "VoltaError",
    "assert_equivalent",
    "audit",
    "check",
]
