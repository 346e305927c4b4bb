"""Requests that begin with the same keys, in the same pages. The reference holds a copy for each request."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

from attnbench.problem import parsers
from attnbench.problem.definitions import Property
from attnbench.problem.requests import LONGEST_SEQUENCE

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase


def _objection(case: SoftmaxCase) -> str | None:
    if not (prefix := case.shared_prefix):
        return None
    if not case.page_size:
        return "requests share a prefix through the pages of a KV cache. Add --page-size, or remove --shared-prefix."
    if prefix > (shortest := min(case.kv_lens)):
        return (
            f"the shared prefix of {prefix} keys is longer than a request, which has {shortest} keys. "
            "Shorten --shared-prefix, or count the prefix in each request's length."
        )
    if prefix % case.page_size:
        return f"a shared prefix fills whole pages. Make --shared-prefix a multiple of the page size, {case.page_size}."
    return None


SHARED_PREFIX = Property(
    "shared_prefix",
    int,
    parsers.whole(LONGEST_SEQUENCE, none=None, **{"0": None}),
    None,
    "The length of a prefix that all requests share in the paged KV cache (prefix caching).",
    objection=_objection,
)


def share_prefix(case: SoftmaxCase, *by_key: Any) -> None:
    """Copies the first request's prefix to all others, in place. The keys are the third axis of each array."""
    for x, span in itertools.product(by_key, _copies(case)[1:]):
        x[:, :, span] = x[:, :, : case.shared_prefix]


def seen_by_any_request(case: SoftmaxCase, keys_seen: Any) -> Any:
    """Returns `keys_seen`, with all copies of a shared key marked if one is."""
    merged = keys_seen | False
    for span in _copies(case)[1:]:
        merged[:, :, : case.shared_prefix] |= keys_seen[:, :, span]
    share_prefix(case, merged)
    return merged


def stored_keys(case: SoftmaxCase, keys_seen: Any) -> int:
    """Returns how many of the keys in memory some query sees."""
    merged = seen_by_any_request(case, keys_seen)
    return int(merged.sum()) - sum(int(merged[:, :, span].sum()) for span in _copies(case)[1:])


def _copies(case: SoftmaxCase) -> list[slice]:
    """Returns where each request's prefix lies among the keys of all requests."""
    starts = itertools.accumulate(case.kv_lens[:-1], initial=0) if case.shared_prefix else ()
    return [slice(start, start + case.shared_prefix) for start in starts]
