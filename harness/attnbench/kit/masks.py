"""A case's mask in the forms that fused kernels take."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from attnbench.errors import Unsupported
from attnbench.kit.dense import alibi_bias
from attnbench.problem.case import Case
from attnbench.runtime.authoring import note

NO_SUCH_MASK = "library limit: it has no flag for this mask at these lengths, and takes no dense one"


class Segments(NamedTuple):
    """A batch's tokens, laid end to end and cut into independent attention problems.

    Segment `n` has `q_lens[n]` queries and `kv_lens[n]` keys. If `causal` is true, each has a bottom-right causal mask.
    """

    q_lens: list[int]
    kv_lens: list[int]
    causal: bool


def band(case: Case) -> tuple[int | None, int | None] | None:
    """Returns how many keys a query sees to the left and to the right of its position, or None for another mask.

    A side that is None has no bound. So `causal` is `(None, 0)`, and `window:128` is `(127, 0)`. Positions are
    bottom-right aligned, and in a batch of requests they count within each request.
    """
    mask = case.mask
    if mask.same_as("none"):
        return None, None
    if mask.same_as("causal"):
        return None, 0
    if mask.kind == "window":
        return mask.window - 1, 0
    return (mask.left, mask.right) if mask.kind == "band" else None


def require_band(case: Case) -> tuple[int | None, int | None]:
    """Returns `band(case)` and notes the mask as native. Raises `Unsupported` if the mask is no band."""
    if not (found := band(case)):
        raise Unsupported("library limit: on requests it has flags for causal masks and windows, and takes no other")
    note(mask_path="native")
    return found


def key_counts(case: Case) -> list[int]:
    """Returns the number of real keys in each batch element of a case with a `padding` or `left-padding` mask."""
    return [min(count, case.kv_seq) for count in itertools.islice(itertools.cycle(case.mask.lengths), case.batch)]


def segments(case: Case) -> Segments | None:
    """Returns a `documents`, `padding` or `left-padding` mask as segments for a variable-length kernel, or else None.

    The segments cover all batch × seq queries and batch × kv_seq keys, so nothing need be gathered. Keys that no query
    sees form a segment without queries, and so get a zero gradient. Queries that see no key form one without keys.
    """
    mask = case.mask
    if mask.kind == "padding":
        sizes = [size for count in key_counts(case) for size in ((case.seq, count), (0, case.kv_seq - count))]
    elif mask.kind == "left-padding":
        sizes = []
        for count in key_counts(case):
            real = min(case.seq, count)
            sizes += [(case.seq - real, 0), (0, case.kv_seq - count), (real, count)]
    elif mask.kind == "documents":
        first_query, start, lengths = mask.position(0), 0, itertools.cycle(mask.lengths)
        sizes = [(max(0, -first_query), 0)]
        while start < case.kv_seq:
            end = min(start + next(lengths), case.kv_seq)
            sizes.append((max(0, end - max(start, first_query)), end - start))
            start = end
        sizes *= case.batch
    else:
        return None
    sizes = [size for size in sizes if any(size)]
    causal = mask.kind == "left-padding" or (mask.kind == "documents" and not mask.bidirectional)
    return Segments([q for q, _ in sizes], [kv for _, kv in sizes], causal)


def key_ranges(case: Case, cut: Segments) -> tuple[list[int], list[int]]:
    """Returns the first key that each query sees, and the one after its last, given `segments(case)`.

    Both lists have batch × seq entries, and count keys within the query's own batch element.
    """
    starts: list[int] = []
    ends: list[int] = []
    for queries, keys, offset in zip(cut.q_lens, cut.kv_lens, offsets(cut.kv_lens), strict=False):
        start = offset % case.kv_seq
        starts += [start] * queries
        ends += [start + max(0, keys - later * cut.causal) for later in reversed(range(queries))]
    return starts, ends


def offsets(lengths: Sequence[int]) -> list[int]:
    """Returns where each length starts, and then their total: `cu_seqlens`. For `[3, 2]` that is `[0, 3, 5]`."""
    return [0, *itertools.accumulate(lengths)]


def total_bias(case: Case, bias: Any) -> Any:
    """Returns the call's `bias` plus the case's ALiBi for a JAX plugin, or None if there is neither.

    The shape is (1 or batch, heads, seq, kv_seq). Call it inside the traced function, because XLA would spend minutes
    folding a large constant.
    """
    if not case.alibi:
        return bias
    alibi = alibi_bias(case).astype(case.dtype)
    return alibi if bias is None else alibi + bias
