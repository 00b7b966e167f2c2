"""The Triton kernels of the sweep. Every size is a multiple of its tile."""

# Triton compiles these bodies itself, and takes an annotation to be a type of its own.
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros([BM, BN], tl.float32)
    for base in range(0, k, BK):
        depth = base + tl.arange(0, BK)
        acc = tl.dot(tl.load(a + rows * k + depth[None, :]), tl.load(b + depth[:, None] * n + cols), acc)
    tl.store(c + rows * n + cols, acc)


@triton.jit
def causal_attention(q, k, v, o, scale, BQ: tl.constexpr, BK: tl.constexpr, DIM: tl.constexpr):
    rows = tl.program_id(0) * BQ + tl.arange(0, BQ)[:, None]
    dims = tl.arange(0, DIM)[None, :]
    queries = tl.load(q + rows * DIM + dims)
    peak = tl.full([BQ], -float("inf"), tl.float32)
    total = tl.zeros([BQ], tl.float32)
    acc = tl.zeros([BQ, DIM], tl.float32)
    for base in range(0, (tl.program_id(0) + 1) * BQ, BK):
        keys = base + tl.arange(0, BK)
        at = keys[:, None] * DIM + dims
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * (scale * 1.4426950408889634)  # log2(e)
        scores = tl.where(keys[None, :] <= rows, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
        shrink = tl.exp2(peak - higher)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), tl.load(v + at), acc * shrink[:, None])
        peak = higher
    tl.store(o + rows * DIM + dims, acc / total[:, None])
