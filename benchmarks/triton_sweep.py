"""Compiles Triton kernels over an autotuner's configurations, with no GPU, and checks each against naive CUDA."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.run import tabulate

KERNELS = Path(__file__).resolve().parent / "kernels"
M, N, K = 128, 128, 96
LENGTH, DIM = 128, 32

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Problem:
    """A Triton kernel and its CUDA reference. The leading tile sizes divide `extent` to give the grid."""

    kernel: str
    tensors: Mapping[str, Table]
    scalars: Mapping[str, Table]
    args: Sequence[str | int]
    tile_names: Sequence[str]
    extent: Sequence[int]
    constants: Mapping[str, int]
    reference: Table


@dataclass(frozen=True)
class Config:
    problem: Problem
    tile: Sequence[int]
    warps: int
    stages: int
    sm: int

    @property
    def name(self) -> str:
        return f"{self.problem.kernel}_sm{self.sm}_{'x'.join(map(str, self.tile))}_w{self.warps}_s{self.stages}"


MATMUL = Problem(
    kernel="matmul",
    tensors={
        "a": {"dtype": "f16", "shape": [M, K]},
        "b": {"dtype": "f16", "shape": [K, N]},
        "c": {"dtype": "f32", "shape": [M, N], "role": "out"},
    },
    scalars={},
    args=["a", "b", "c", N, K],
    tile_names=["BM", "BN", "BK"],
    extent=[M, N],
    constants={},
    reference={"file": str(KERNELS / "hgemm_naive.ptx"), "grid": [N // 32, M // 32], "block": [32, 32]},
)
ATTENTION = Problem(
    kernel="causal_attention",
    tensors={name: {"dtype": "f16", "shape": [LENGTH, DIM], "role": "out" if name == "o" else "in"} for name in "qkvo"},
    scalars={"scale": {"dtype": "f32"}},
    args=["q", "k", "v", "o", "scale"],
    tile_names=["BQ", "BK"],
    extent=[LENGTH],
    constants={"DIM": DIM},
    reference={"file": str(KERNELS / "causal_naive.ptx"), "grid": [LENGTH], "block": [DIM], "shared": 4 * LENGTH},
)
CONFIGS = [
    Config(MATMUL, (16, 16, 16), warps=1, stages=1, sm=80),
    Config(MATMUL, (32, 32, 32), warps=2, stages=2, sm=80),
    Config(MATMUL, (32, 64, 16), warps=4, stages=5, sm=80),
    Config(MATMUL, (64, 64, 32), warps=4, stages=3, sm=80),
    Config(MATMUL, (128, 64, 16), warps=4, stages=4, sm=80),
    Config(MATMUL, (128, 128, 32), warps=8, stages=3, sm=80),
    Config(MATMUL, (64, 32, 16), warps=4, stages=1, sm=90),
    Config(MATMUL, (64, 64, 32), warps=4, stages=2, sm=90),
    Config(MATMUL, (64, 128, 16), warps=4, stages=4, sm=90),
    Config(MATMUL, (128, 32, 32), warps=4, stages=3, sm=90),
    Config(MATMUL, (128, 64, 16), warps=8, stages=5, sm=90),
    Config(MATMUL, (128, 128, 32), warps=8, stages=3, sm=90),
    Config(MATMUL, (64, 64, 32), warps=4, stages=3, sm=100),
    Config(MATMUL, (128, 128, 32), warps=4, stages=2, sm=100),
    Config(ATTENTION, (16, 16), warps=1, stages=1, sm=80),
    Config(ATTENTION, (32, 32), warps=2, stages=2, sm=80),
    Config(ATTENTION, (32, 64), warps=4, stages=2, sm=80),
    Config(ATTENTION, (64, 32), warps=4, stages=3, sm=80),
    Config(ATTENTION, (64, 64), warps=4, stages=1, sm=80),
    Config(ATTENTION, (128, 32), warps=8, stages=4, sm=80),
    Config(ATTENTION, (64, 16), warps=4, stages=4, sm=90),
    Config(ATTENTION, (64, 32), warps=4, stages=1, sm=90),
    Config(ATTENTION, (64, 64), warps=4, stages=2, sm=90),
    Config(ATTENTION, (128, 32), warps=4, stages=3, sm=90),
    Config(ATTENTION, (128, 64), warps=8, stages=3, sm=90),
    Config(ATTENTION, (128, 128), warps=8, stages=2, sm=90),
]


def _triton_type(problem: Problem, arg: str | int) -> str:
    if isinstance(arg, int):
        return "i32"
    dtype: str = {**problem.tensors, **problem.scalars}[arg]["dtype"]
    return "*" * (arg in problem.tensors) + dtype.replace("f", "fp")


def compile_launch(config: Config, folder: Path) -> Table:
    """Writes the PTX into `folder`, and returns the launch that Triton's runtime would make."""
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # The default up to Triton 3.9, which warns if it is unset.
    triton, problem = import_module("triton"), config.problem
    kernel = getattr(import_module("benchmarks.triton_kernels"), problem.kernel)
    constants = {**dict(zip(problem.tile_names, config.tile, strict=True)), **problem.constants}
    types = [_triton_type(problem, arg) for arg in problem.args] + ["constexpr"] * len(constants)
    # The JIT marks pointers and integers that are multiples of 16, and vectorises and pipelines only then.
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, arg in enumerate(problem.args)
        if (arg % 16 == 0 if isinstance(arg, int) else arg in problem.tensors)
    }
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants, aligned),
        target=triton.backends.compiler.GPUTarget("cuda", config.sm, 32),
        options={"num_warps": config.warps, "num_stages": config.stages},
    )
    file = folder / f"{config.name}.ptx"
    file.write_text(compiled.asm["ptx"])
    return {
        "file": file.name,
        "grid": [size // tile for size, tile in zip(problem.extent, config.tile, strict=False)],
        "block": [32 * compiled.metadata.num_warps],
        "shared": compiled.metadata.shared,
        "args": [*problem.args, "null", "null"],  # Triton appends two scratch pointers, unused here.
    }


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def write_case(config: Config, folder: Path) -> Path:
    problem = config.problem
    tables = {
        "[tensors]": problem.tensors,
        "[scalars]": problem.scalars,
        "[[ref]]": {**problem.reference, "args": problem.args},
        "[[opt]]": compile_launch(config, folder),
    }
    lines = ['expect = "equivalent"']
    for title, table in tables.items():
        lines += ["", title, *(f"{key} = {_toml(value)}" for key, value in table.items())]
    path = folder / f"{config.name}.toml"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.triton_sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks configurations")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the PTX and the case files here")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for each check")
    options = parser.parse_args(arguments)
    try:
        configs = [config for config in CONFIGS if re.search(options.pattern, config.name)]
    except re.error as error:
        parser.error(f"bad pattern: {error}")
    if not configs:
        parser.error(f"the pattern picks none of: {', '.join(config.name for config in CONFIGS)}")
    if find_spec("triton") is None:
        parser.error("the sweep needs Triton: pip install triton")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary, "triton")
        folder.mkdir(parents=True, exist_ok=True)
        # On Linux a child's peak memory starts from its parent's, so the compiler stays out of this process.
        with ProcessPoolExecutor(max_workers=1) as compiler:
            paths = list(compiler.map(write_case, configs, [folder] * len(configs)))
        return tabulate(paths, options.timeout)


if __name__ == "__main__":
    sys.exit(main())
