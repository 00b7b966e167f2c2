"""Four Triton kernels, as they would be written for a GPU."""

import triton
import triton.language as tl


@triton.jit
def softmax(x, y, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    start = tl.program_id(0) * columns
    row = tl.load(x + start + at, mask=at < columns, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + start + at, weights / tl.sum(weights, 0), mask=at < columns)


@triton.jit
def layer_norm(x, weight, bias, y, columns, eps, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    start, inside = tl.program_id(0) * columns, at < columns
    row = tl.load(x + start + at, mask=inside, other=0.0)
    centred = tl.where(inside, row - tl.sum(row, 0) / columns, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 0) / columns + eps)
    result = centred * scale * tl.load(weight + at, mask=inside) + tl.load(bias + at, mask=inside)
    tl.store(y + start + at, result, mask=inside)


@triton.autotune(
    [
        triton.Config({"BM": 32, "BN": 32, "BK": 32}, num_warps=2, num_stages=2),
        triton.Config({"BM": 64, "BN": 32, "BK": 16}, num_warps=4, num_stages=4),
        triton.Config({"BM": 64, "BN": 64, "BK": 32}, num_warps=4, num_stages=3),
    ],
    key=["m", "n", "k"],
)
@triton.jit
def matmul(a, b, c, m, n, k, b_down, b_across, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, k, BK):
        across, down = start + tl.arange(0, BK)[None, :], start + tl.arange(0, BK)[:, None]
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
        right = tl.load(b + down * b_down + columns * b_across, mask=(down < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


@triton.jit
def flash_attention(q, k, v, o, length, scale, DIM: tl.constexpr, BLOCK: tl.constexpr):
    """Causal. The first axis of the grid is over queries, and the second over heads."""
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    head = tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + head + rows * DIM)
    peak, total = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    result = tl.zeros([BLOCK, DIM], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        scores = tl.dot(queries, tl.trans(tl.load(k + head + keys[:, None] * DIM))) * (scale * 1.4426950408889634)
        scores = tl.where(keys[None, :] <= rows, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + head + keys[:, None] * DIM)
        result = tl.dot(weights.to(values.dtype), values, result * shrink[:, None])
        peak, total = higher, total * shrink + tl.sum(weights, 1)
    tl.store(o + head + rows * DIM, result / total[:, None])
