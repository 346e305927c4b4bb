"""Which of xformers' ops serves a batch of requests. This module does not import the library."""

import attnbench
from attnbench.kit import band

_MOST_SPLIT_K = 16  # queries of a request, under a causal mask
_SPLIT_K_TILE = 64  # keys
_FILLS_THE_GPU = 128  # requests times KV heads; from there on, FlashAttention 3 is faster without splitting the keys
_SPLIT_K_DIMS, _FLASH_3_DIMS = (16, 32, 64, 128, 256, 512), (64, 128, 192, 256)


def part_of_batch(case: attnbench.Case, queries: int) -> int:
    """The split-K op takes requests with equally many queries. All that it cannot take make one part, number 0."""
    if not (_is_plain(case) and case.head_dim in _SPLIT_K_DIMS):
        return 0
    return queries if queries <= (_MOST_SPLIT_K if case.page_size or case.kv_dtype else 1) else 0


def route(case: attnbench.Case, has_flash_3: bool, split_keys: bool | None = None) -> str:
    """Returns "split-k", "paged flash 3", "gathered", or "own choice" for the library's dispatcher."""
    is_cached = bool(case.page_size or case.kv_dtype)
    if split_keys or (is_cached and not case.packed):
        return "split-k"
    takes_flash_3 = (
        has_flash_3 and case.page_size and _is_plain(case) and case.head_dim in _FLASH_3_DIMS and not case.kv_dtype
    )
    if takes_flash_3 and case.batch * case.kv_heads >= _FILLS_THE_GPU:
        return "paged flash 3"
    is_decoding = case.packed and len(set(case.q_lens)) == 1 and part_of_batch(case, case.seq)
    if is_decoding and split_keys is None and (case.page_size or 0) % _SPLIT_K_TILE == 0:
        return "split-k"
    if not is_cached:
        return "own choice"
    return "paged flash 3" if takes_flash_3 else "gathered"


def _is_plain(case: attnbench.Case) -> bool:
    has_extras = (
        case.needs_gradients or case.alibi or case.latent or case.dropout or case.top_k or case.dtype == "float32"
    )
    return band(case) in ((None, None), (None, 0)) and case.value_dim == case.head_dim and not has_extras
