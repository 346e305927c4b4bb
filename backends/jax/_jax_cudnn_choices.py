"""Which of cuDNN's forms JAX can use for a case. This module does not import JAX."""

import attnbench
from attnbench.kit import band, key_counts, segments


def part_of_batch(case: attnbench.Case, queries: int) -> bool:
    """Requests that decode need no mask, unless they have a window, so they can be read in place."""
    return queries == 1 and band(case) in ((None, None), (None, 0))


def reads_requests_in_place(case: attnbench.Case) -> bool:
    """Its causal mask and its window are top-left, it takes no bias, and with pages its queries are a dense batch."""
    if not (sides := band(case)) or case.alibi or case.top_k or case.value_dim != case.head_dim:
        return False
    is_top_left = not sides[1] and (sides == (None, None) or case.q_lens == case.kv_lens)
    return is_top_left and not (case.page_size and len(set(case.q_lens)) > 1)


def packed_lengths(case: attnbench.Case) -> list[list[int]] | None:
    """Returns the segments of each batch element, if offsets can express the mask. Left padding is a segment too."""
    has_extras = case.alibi or case.bias or case.top_k or case.value_dim != case.head_dim  # v's offsets follow q's dim
    if has_extras or band(case) or case.seq != case.kv_seq:
        return None
    if case.mask.kind == "left-padding":
        return [[length for length in (case.seq - count, count) if length] for count in key_counts(case)]
    if case.mask.kind == "documents" and (cut := segments(case)):
        return [cut.q_lens[: len(cut.q_lens) // case.batch]] * case.batch
    return None
