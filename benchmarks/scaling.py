"""Measures how cost grows with the work, a cold start, and a kernel in a large module."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.process import HEADING, Cost, execute, gauge, volta
from benchmarks.run import CASES, measure

ROOT = CASES.parent.parent
_MODULE_BYTES = 20_000_000
Edits = Callable[[int], dict[str, str]]


def _depth(k: int) -> dict[str, str]:
    shapes = {
        'a = { dtype = "f32", shape = [4096, 4096]': [4096, k],
        'b = { dtype = "f32", shape = [4096, 4096]': [k, 4096],
    }
    return {old: old.replace("[4096, 4096]", str(new)) for old, new in shapes.items()} | {
        '4096, "alpha"': f'{k}, "alpha"'
    }


# A case, the sizes to try, and the edits of its text that give it a size.
SERIES: dict[str, tuple[Path, tuple[int, ...], Edits]] = {
    "K of a 64x64 SGEMM tile": (CASES / "sgemm_vectorized.toml", (1600, 4800, 16000), _depth),
    "keys of 32-head attention": (
        CASES.parent / "grids/attention_heads.toml",
        (96, 320, 960),
        lambda keys: {
            **{
                f'{name} = {{ dtype = "f32", shape = [32, 512': f'{name} = {{ dtype = "f32", shape = [32, {keys}'
                for name in "kv"
            },
            '"o", 512': f'"o", {keys}',
            "shared = 2048": f"shared = {4 * keys}",
        },
    ),
    "rows of a ragged SGEMM": (
        CASES.parent / "grids/sgemm_ragged.toml",
        (4000, 12000, 40000 + 32),
        lambda rows: {
            "shape = [4000, ": f"shape = [{rows}, ",
            '"c", 4000': f'"c", {rows}',
            "[125, 125]": f"[125, {-(-rows // 32)}]",
            "[63, 63]": f"[63, {-(-rows // 64)}]",
        },
    ),
}


def _sized(path: Path, edits: dict[str, str], folder: Path) -> Cost:
    text = path.read_text().replace('file = "', f'file = "{path.parent.as_posix()}/')
    for old, new in edits.items():
        if old not in text:
            raise SystemExit(f"{path} no longer holds `{old}`")
        text = text.replace(old, new)
    (folder / "case.toml").write_text(text)
    run = measure(folder / "case.toml")
    if not run.matches:
        raise SystemExit(f"{path} with {edits}: {run.summary}")
    return run.cost


def _quickest(*arguments: str) -> Cost:
    runs = [execute([*volta(), *arguments], str(ROOT)) for _ in range(5)]
    if any(status for status, _, _ in runs):
        raise SystemExit(f"`volta {' '.join(arguments)}` failed: {runs[0][1].decode()}")
    return min(cost for _, _, cost in runs)


def _large_module(folder: Path) -> Path:
    """A small kernel after many copies of a larger one."""
    text = (CASES.parent / "kernels/sgemm_vectorized.ptx").read_text()
    header, entry = text[: text.index(".visible")], text[text.index(".visible") :]
    copies = (
        entry.replace("sgemm_vectorized", f"copy_{n}")
        for n in range(_MODULE_BYTES // len(entry.replace("sgemm_vectorized", "copy")) + 1)
    )
    wanted = (CASES.parent / "kernels/reduce.ptx").read_text().partition(".address_size 64")[2]
    (folder / "large.ptx").write_text(header + "".join(copies) + wanted)
    return folder / "large.ptx"


def plot(results: dict[str, list[tuple[int, Cost]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    measures: dict[str, Callable[[Cost], float]] = {
        "CPU seconds": lambda cost: cost.cpu_seconds,
        "peak MiB": lambda cost: cost.peak_bytes / 2**20,
    }
    for axes, (label, value) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        for name, points in results.items():
            axes.plot(
                [size / points[0][0] for size, _ in points], [value(cost) for _, cost in points], "o-", label=name
            )
        axes.set(xlabel="work, as a multiple of the smallest size", ylabel=label, ylim=(0, None), xticks=[1, 3, 10])
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="needs matplotlib")
    options = parser.parse_args(arguments)
    print(f"{HEADING}  (gauge: {gauge():.0f} ms)", flush=True)
    results: dict[str, list[tuple[int, Cost]]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder, pair = Path(name), ("examples/reduce/ref.ptx", "examples/reduce/opt.ptx")
        print(f"{_quickest('check', *pair, '--block', '128')}  a small check", flush=True)
        print(f"{_quickest('audit', pair[1], '--block', '128')}  a small audit", flush=True)
        launch = "--kernel", "sequential", "--block", "128", "--arg", "2=128"
        print(f"{_quickest('audit', str(_large_module(folder)), *launch)}  a kernel in a 20 MB module", flush=True)
        for title, (path, sizes, edits) in SERIES.items():
            for size in sizes:
                results.setdefault(title, []).append((size, _sized(path, edits(size), folder)))
                print(f"{results[title][-1][1]}  {title}: {size}", flush=True)
    if options.plot:
        plot(results, options.plot)
    return 0


if __name__ == "__main__":
    sys.exit(main())
