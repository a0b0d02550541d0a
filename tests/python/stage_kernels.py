"""A Triton kernel, which needs a module of its own, since Triton looks its names up there."""

import triton
import triton.language as tl


@triton.jit
def double_kernel(x, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < size), mask=at < size)
