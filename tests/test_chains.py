"""Runs of multiply-adds that are kept as dot products mean what they would have meant row by row."""

import io

import pytest
from kernels import Kernels, expect, load, store

from volta_py.cli import progress

FUSED = "fma.rn.f32 %f1, %f2, %f3, %f1;"
UNFUSED = "mul.rn.f32 %f4, %f2, %f3; add.rn.f32 %f1, %f1, %f4;"


def looped(count, step, between="", after="", right="add.u32 %r4, %r2, 1000;"):
    """%f1 is a sum of `count` products. `between` runs after each."""
    return f"""
    mov.f32 %f1, 0f00000000; mov.f32 %f5, %f1; mov.u32 %r2, 0;
    again: mad.lo.u32 %r3, %i, 300, %r2; {right}
    {load("%f2", index="%r3")}{load("%f3", index="%r4")}{step}{between}
    add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, {count}; @%p1 bra again;
    {after}{store("%f1")}"""


SUM = "add.f32 %f1, %f1, %f5;"
USES = {
    "plain": {},
    "every total is used": {"between": "add.f32 %f5, %f5, %f1;", "after": SUM},
    "one total is kept, and used after later ones": {
        "between": "setp.eq.u32 %p2, %r2, 4; @%p2 mov.f32 %f5, %f1;",
        "after": SUM,
    },
    "a total is extended twice": {"between": "fma.rn.f32 %f5, %f2, %f2, %f1;", "after": SUM},
    "some lanes scale the total": {"between": "setp.eq.u32 %p2, %r2, %i; @%p2 add.f32 %f1, %f1, %f1;"},
    "the operands overlap": {"right": "sub.u32 %r4, 400, %r2;"},
    "the lanes' operands part after the first": {"right": "rem.u32 %r4, %r2, 3; mul.lo.u32 %r4, %r4, %i;"},
}


@pytest.mark.parametrize("count", [7, 9, 259])
@pytest.mark.parametrize("use", USES)
def test_fused_equals_unfused_and_not_a_shorter_sum(tmp_path, use, count):
    kernels, fused = Kernels(tmp_path), looped(count, FUSED, **USES[use])
    expect(kernels.check(looped(count, UNFUSED, **USES[use]), fused, block=3), "equivalent")
    if count < 100:
        expect(kernels.check(looped(count - 1, FUSED, **USES[use]), fused, block=3), "not-equivalent")


def test_the_same_patterns_at_another_distance_differ(tmp_path):
    ref, opt = (looped(16, FUSED, right=f"add.u32 %r4, %r3, {gap};") for gap in ("1", "2"))
    expect(Kernels(tmp_path).check(ref, opt, block=2), "not-equivalent")


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal_and_then_cleared(tmp_path, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(progress, "DELAY", 0)
    with progress.progress(stream):
        Kernels(tmp_path).audit(looped(9, FUSED))
    assert ("running the kernel" in stream.getvalue()) == terminal
    assert stream.getvalue().endswith("\r\x1b[K") == terminal
