"""The sizes of the blocks in Flex's block masks. This module does not import torch."""

import math

import attnbench

_SMALLEST_TILE = 16  # of keys, in a Triton matrix product


def key_block(case: attnbench.Case, block_kv: int) -> int:
    """A block lies within one page, as in vLLM. For pages that hold no whole tiles, the mask hides the rest of it."""
    return max(_SMALLEST_TILE, math.gcd(block_kv, case.page_size or 0))


def flash_blocks(case: attnbench.Case, capability: tuple[int, int]) -> tuple[int, int]:
    """The blocks of queries and of keys must match FlashAttention 4's tiles."""
    if capability[0] == 9:
        return 128, 128 if case.head_dim <= 128 else 96 if case.head_dim <= 192 else 64
    if capability[0] in (10, 11):
        return 256, 256 if case.needs_gradients and case.head_dim > 128 else 128
    raise attnbench.Unsupported("library limit: its flash backend needs a Hopper or data-centre Blackwell GPU")
