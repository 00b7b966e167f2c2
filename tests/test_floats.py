"""`--floats`, the notes on precision, and an `exp` that must underflow."""

from pathlib import Path

import numpy as np
import pytest
from kernels import expect, mapped

import volta_py as volta
from volta_py.cli.main import main

EXAMPLES = Path(__file__).parent.parent / "examples/floats"


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


@pytest.mark.parametrize(
    ("name", "kind", "truth"),
    [
        ("unshifted", "range", softmax),
        ("maximum_from_zero", "range", softmax),
        ("one_pass_variance", "cancellation", lambda x: x.var(keepdims=True)),
        ("f16_accumulator", "precision", lambda a, b: (a * b).sum(keepdims=True)),
    ],
)
def test_a_loss_has_a_witness_that_runs(name, kind, truth, tmp_path):
    case, witness = EXAMPLES / f"{name}.toml", tmp_path / "w.npz"
    expect(volta.check(case), "equivalent")
    result = expect(volta.check(case, floats=True, witness=witness), "less-accurate")
    assert not result.ok and f"A loss of {kind}" in result.findings[0].hint
    at, errors = result.counterexample.index, {}
    true = truth(**{key: own.astype(float) for key, own in np.load(witness).items()})[at]
    for side in ("ref", "opt"):
        assert main(["run", str(case), "--side", side, "--inputs", str(witness), "--outputs", f"{tmp_path}/y.npz"]) == 0
        value = np.load(tmp_path / "y.npz")["y"][at]
        assert value == pytest.approx(float(getattr(result.counterexample, side)), nan_ok=True)
        errors[side] = abs(value / true - 1)
    assert errors["ref"] < 1e-5 and not errors["opt"] < 2e-4


def test_the_exit_status_is_1(capsys):
    assert main(["check", "--floats", str(EXAMPLES / "unshifted.toml")]) == 1
    assert capsys.readouterr().out.startswith("less-accurate: ")


def test_a_more_accurate_opt_is_no_loss():
    file = EXAMPLES / "softmax.ptx"
    x, y = volta.Tensor("f32", [32]), volta.Tensor("f32", [32], "out")
    ref, opt = ([volta.Launch(file, ["x", "y", 32], block=32, kernel=own)] for own in ("unshifted", "stable"))
    expect(volta.check(volta.Case({"x": x, "y": y}, {}, ref, opt), floats=True), "equivalent")


@pytest.mark.parametrize("name", ["reduce", "softmax"])
def test_another_order_is_no_loss(name):
    result = expect(volta.check(EXAMPLES.parent / name / "case.toml", floats=True), "equivalent")
    assert any(own.startswith("floats tested, not proved") for own in result.notes)


def test_a_precondition_rules_out_an_overflow(tmp_path):
    text = (EXAMPLES / "unshifted.toml").read_text().replace("[32] }", "[32], min = -20, max = 20 }")
    (tmp_path / "case.toml").write_text(text.replace("softmax.ptx", (EXAMPLES / "softmax.ptx").as_posix()))
    expect(volta.check(tmp_path / "case.toml", floats=True), "equivalent")


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ("mul.ftz.f32 %f2, %f1, 0.5;", "opt flushes subnormal numbers"),
        ("cvt.rn.f16.f32 %h1, %f1; cvt.f32.f16 %f3, %h1; mul.f32 %f2, %f3, 0.5;", "f16, and ref keeps f32"),
    ],
)
def test_structure_is_noted_without_the_flag(kernels, body, note):
    ref = mapped("mul.f32 %f2, %f1, 0.5;")
    assert any(note in own for own in expect(kernels.check(ref, mapped(body)), "equivalent").notes)
    assert not expect(kernels.check(mapped(body), ref), "equivalent").notes
    assert note in expect(kernels.check(ref, mapped(body), floats=True), "less-accurate").findings[0].hint


@pytest.mark.parametrize(("bound", "verdict"), [("100", "equivalent"), ("1e9", "not-equivalent")])
def test_an_additive_mask_underflows_only_with_bounded_scores(tmp_path, bound, verdict):
    text = (EXAMPLES / "additive_mask.toml").read_text().replace("100", bound)
    (tmp_path / "case.toml").write_text(text.replace("softmax.ptx", (EXAMPLES / "softmax.ptx").as_posix()))
    result = expect(volta.check(tmp_path / "case.toml"), verdict)
    assert any("is zero, as it is in floating point" in own for own in result.assumptions) == result.ok


def test_an_exp_that_is_only_small_is_not_zero(kernels):
    def verdict(highest):
        tensors = {"x": volta.Tensor("f32", [1], max=highest), "y": volta.Tensor("f32", [1], "out")}
        bodies = ("ex2.approx.f32 %f2, %f1;", "mov.f32 %f2, 0.0;")
        ref, opt = ([volta.Launch(kernels.write(mapped(own)), ["x", "y"], block=1)] for own in bodies)
        return volta.check(volta.Case(tensors, {}, ref, opt)).verdict

    assert (verdict(-100), verdict(-2000)) == ("not-equivalent", "equivalent")


def test_a_scalar_that_is_narrowed(kernels):
    ref, opt = (mapped(f"{own} mul.f32 %f2, %f1, %s;") for own in ("", "cvt.rn.f16.f32 %h1, %s; cvt.f32.f16 %s, %h1;"))
    expect(kernels.check(ref, opt, "x y s:f32", floats=True), "less-accurate")
