"""Splitting a mixed batch into decoding and prefill, as inference engines do, so that each part gets its own kernel."""

import functools
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from typing import Any

from attnbench.grouping import grouped
from attnbench.kit.masks import offsets
from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.masks.packed import Packed
from attnbench.problem.case import Case
from attnbench.problem.requests import spelling_of
from attnbench.runtime.authoring import Kernel, active_framework, note

Function = Callable[..., Any]
_MOST_SPECULATED = 16  # queries of one request


def request_kind(case: Case, queries: int) -> str:
    """Returns "decoding" for a request of one query, "speculative decoding" for up to 16, and else "prefill"."""
    return "decoding" if queries == 1 else "speculative decoding" if queries <= _MOST_SPECULATED else "prefill"


def split_mixed_batch(
    layout: str, by: Callable[[Case, int], Hashable] = request_kind
) -> Callable[[Function], Function]:
    """Decorates a `prepare`, so that it is called once for each part of a mixed batch, with a case of those requests.

    Requests for which `by(case, queries)` is equal make one part, wherever they lie in the batch. A part's case has
    the whole pool of pages, and its own rows of the page table. Each part keeps its own `plan` and `store`.

    Gathering a part's tokens and joining the results are timed. Neighbouring requests are passed as a view.
    A case with gradients, dropout or selected keys stays whole, and so does one of another operator.
    """

    def decorate(prepare: Function) -> Function:
        @functools.wraps(prepare)
        def prepare_parts(case: Case, *args: Any, **options: Any) -> Any:
            is_served = case.operator == "softmax" and not (case.needs_gradients or case.dropout or case.top_k)
            if not (is_served and case.requests):
                return prepare(case, *args, **options)
            parts = list(grouped(range(case.batch), lambda request: by(case, case.q_lens[request])).values())
            if len(parts) == 1:
                return prepare(case, *args, **options)
            note(detail=f"split into {len(parts)} calls")
            made = [prepare(_part_of(case, requests), *args, **options) for requests in parts]
            kernels = [one if isinstance(one, Kernel) else Kernel(one) for one in made]
            return _joined(case, layout.index("S"), parts, kernels)

        return prepare_parts

    return decorate


@dataclass(frozen=True, kw_only=True)
class _BatchPart(SoftmaxCase):
    """Some requests of a batch, whose keys stay where they are in its pool of pages."""

    _pages: tuple[tuple[int, ...], ...] = field(repr=False)
    _pool_size: int

    @property
    def page_table(self) -> tuple[tuple[int, ...], ...]:
        return self._pages if self.page_size else ()

    @property
    def page_count(self) -> int:
        return self._pool_size if self.page_size else 0


def _part_of(case: Case, requests: list[int]) -> Case:
    q_lens, kv_lens = (tuple(lengths[n] for n in requests) for lengths in (case.q_lens, case.kv_lens))
    values = {one.name: getattr(case, one.name) for one in fields(case)}
    values |= {"batch": len(requests), "seq": max(q_lens), "kv_seq": max(kv_lens)}
    values |= {"requests": spelling_of(q_lens, kv_lens), "mask": Packed.of(case.mask.requests[0], q_lens, kv_lens)}
    pages = tuple(case.page_table[n] for n in requests) if case.page_size else ()
    return _BatchPart(**values, _pages=pages, _pool_size=case.page_count)


def _spans(lengths: tuple[int, ...], requests: list[int]) -> list[range]:
    """Returns these requests' tokens, with one span for each run of neighbours."""
    starts, runs = offsets(lengths), grouped(enumerate(requests), lambda pair: pair[1] - pair[0]).values()
    return [range(starts[run[0][1]], starts[run[-1][1] + 1]) for run in runs]


def _joined(case: Case, axis: int, parts: list[list[int]], kernels: list[Kernel]) -> Kernel:
    framework = active_framework()
    queries, keys = ([_spans(lengths, part) for part in parts] for lengths in (case.q_lens, case.kv_lens))
    pieces = sorted(  # of the result: where each starts, its part, and its rows in that part's result
        (span.start, part, range(*rows))
        for part, spans in enumerate(queries)
        for span, rows in zip(spans, itertools.pairwise(offsets([*map(len, spans)])), strict=True)
    )
    is_stored = bool(case.page_size) and any(kernel.store for kernel in kernels)

    def gathered(sources: list[tuple[Any, range]], axis: int) -> Any:
        views = [x[(slice(None),) * axis + (slice(span.start, span.stop),)] for x, span in sources]
        return framework.concatenate(views, axis) if views[1:] else views[0]

    def cache_of(part: int, k: Any, v: Any) -> tuple[Any, Any]:
        if case.page_size:
            return (k[part], v[part]) if is_stored else (k, v)
        k = gathered([(k, span) for span in keys[part]], axis)
        return k, k[..., : case.value_dim] if case.latent else gathered([(v, span) for span in keys[part]], axis)

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        results = [
            kernel.run(gathered([(q, span) for span in queries[part]], axis), *cache_of(part, k, v), **keywords)
            for part, kernel in enumerate(kernels)
        ]
        if not case.lse:
            return gathered([(results[part], rows) for _, part, rows in pieces], axis)
        return tuple(
            gathered([(results[part][n], rows) for _, part, rows in pieces], along) for n, along in enumerate((axis, 2))
        )

    def store(k: Any, v: Any) -> tuple[Any, ...]:
        return tuple(zip(*(kernel.store(k, v) if kernel.store else (k, v) for kernel in kernels), strict=True))

    def plan() -> None:
        for kernel in kernels:
            if kernel.plan:
                kernel.plan()

    return Kernel(run, store=store if is_stored else None, plan=plan if any(one.plan for one in kernels) else None)
