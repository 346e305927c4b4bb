"""Tiles for Pallas's Triton kernels that fit a GPU's shared memory. This module does not import JAX."""

import attnbench

# KiB for one thread block, by compute capability. All other GPUs since Ampere, every GeForce among them, have 99.
_SHARED_MEMORY = {"8.0": 163, "8.7": 163, "9": 227, "10": 227, "11": 227}
_LEAST_SHARED_MEMORY = 99


def forward_block(case: attnbench.Case, capability: str, stages: int) -> int:
    """The kernel holds one block of q, and one each of k and v for every stage of its pipeline."""
    most_rows = _shared_kib(capability) * 1024 // _row_bytes(case) // (1 + 2 * stages)
    return next((size for size in (128, 64, 32) if size <= most_rows), 16)


def backward_blocks(case: attnbench.Case, capability: str) -> tuple[int, ...]:
    """On an H100, the larger ones take half the time of the library's blocks of 32."""
    if _shared_kib(capability) == _LEAST_SHARED_MEMORY:
        return (32,) * 4
    if _row_bytes(case) <= 128 and case.mask.seq % 128 == 0:
        return 64, 128, 128, 64
    return (64 if _row_bytes(case) <= 256 and case.mask.seq % 64 == 0 else 32,) * 4


def _shared_kib(capability: str) -> int:
    return _SHARED_MEMORY.get(capability) or _SHARED_MEMORY.get(capability.partition(".")[0], _LEAST_SHARED_MEMORY)


def _row_bytes(case: attnbench.Case) -> int:
    """The kernels pad a row to a power of two."""
    return (4 if case.dtype == "float32" else 2) << (case.head_dim - 1).bit_length()
