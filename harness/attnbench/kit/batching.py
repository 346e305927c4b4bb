"""Requests, pages and FP8 for kernels that know only dense batches. Gathering and dequantising are timed."""

import functools
import importlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from attnbench.errors import Unsupported
from attnbench.kit.masks import band, offsets
from attnbench.kit.requests import key_places
from attnbench.kit.torch_masks import int32
from attnbench.operators.softmax.masks import Mask
from attnbench.problem.case import Case, changed
from attnbench.problem.requests import MOST_REQUESTS
from attnbench.runtime.authoring import note

Function = Callable[..., Any]


class _Operations(NamedTuple):
    """What a framework does in its own way."""

    table: Function  # from NumPy, on the device
    cast: Function
    concatenate: Function


def _operations_of(framework: str) -> _Operations:
    library = importlib.import_module("jax.numpy" if framework == "jax" else framework)
    if framework == "torch":
        return _Operations(int32, lambda x, dtype: x.to(getattr(library, dtype)), library.cat)
    return _Operations(
        lambda x: library.asarray(x, library.int32), lambda x, dtype: x.astype(dtype), library.concatenate
    )


def as_dense_batches(framework: str, layout: str, *, pad: bool) -> Callable[[Function], Function]:
    """Decorates a `prepare` that knows only dense batches, so that it serves requests, pages, FP8 and latent attention.

    `framework` and `layout` are the plugin's own. With `pad`, all requests are one padded call, whose mask only
    `dense_mask` or `case.mask.visible` can express. Otherwise there is a call for each distinct pair of lengths.
    Gathering, padding and dequantising are part of the timed call.
    """

    def decorate(prepare: Function) -> Function:
        @functools.wraps(prepare)
        def prepare_all(case: Case, *args: Any, **options: Any) -> Function:
            arrays = _operations_of(framework)

            def prepare_one(dense: Case) -> Function:
                return _dequantising(case, arrays, prepare(dense, *args, **options))

            if not case.packed:
                return prepare_one(_dense(case))
            lengths = list(zip(case.q_lens, case.kv_lens, strict=True))
            alike = itertools.groupby(sorted(range(case.batch), key=lengths.__getitem__), lengths.__getitem__)
            groups = [list(range(case.batch))] if pad else [list(group) for _, group in alike]
            return _gathering(case, layout, arrays, [_RequestGroup(case, group) for group in groups], prepare_one)

        return prepare_all

    return decorate


class _RequestGroup:
    """Some requests, padded at the front, so that their last queries and last keys line up."""

    def __init__(self, case: Case, requests: list[int]) -> None:
        self._case, self._requests = case, requests
        self.queries, self.real_queries = _padded(case.q_lens, requests)
        self.keys, self.real_keys = _padded(case.kv_lens, requests)

    def dense_case(self, arrays: _Operations) -> Case:
        (batch, seq), kv_seq = self.queries.shape, self.keys.shape[1]
        mask = self._case.mask.requests[self._requests[0]]
        if not (self.real_queries.all() and self.real_keys.all()):
            if self._case.score_mod:
                raise Unsupported("plugin limit: padding the requests would shift the indices of a score_mod")
            note(detail="padded")
            mask = _PaddedMask(seq, kv_seq, self._rule(arrays), self._case.mask.per_head)
        return changed(_dense(self._case), batch=batch, seq=seq, kv_seq=kv_seq, mask=mask, memory_layout="contiguous")

    def _rule(self, arrays: _Operations) -> Function:
        """A query that is padding sees the last key, since an empty row can be NaN."""
        whole, sides, seq, kv_seq = self._case.mask, band(self._case), self.queries.shape[1], self.keys.shape[1]
        first_query, first_key = (arrays.table((~real).sum(1)) for real in (self.real_queries, self.real_keys))
        queries, keys = map(arrays.table, (self.queries, self.keys))

        def visible(b: Any, h: Any, i: Any, j: Any) -> Any:
            if sides:
                left, right, behind = *(kv_seq if side is None else side for side in sides), i + (kv_seq - seq) - j
                seen = (behind <= left) & (behind >= -right)
            else:
                seen = whole.visible(b * 0, h, queries[b, i], keys[b, j])
            return (seen & (j >= first_key[b])) | ((i < first_query[b]) & (j == kv_seq - 1))

        return visible


@dataclass(frozen=True, eq=False, repr=False)
class _PaddedMask(Mask):
    kind = "padded requests"
    per_batch = True

    rule: Function
    per_head: bool = False

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return self.rule(b, h, i, j)


def _padded(lengths: tuple[int, ...], requests: list[int]) -> tuple[Any, Any]:
    """The packed index of each request's tokens, and which of them are real. Padding repeats the first."""
    import numpy as np

    starts, own = np.array(offsets(lengths))[requests, None], np.array(lengths)[requests, None]
    within = np.arange(own.max()) - (own.max() - own)
    return starts + within.clip(0), within >= 0


class _GroupCall(NamedTuple):
    call: Function
    rows: Any
    keys: tuple[Any, ...]
    padding: Any  # the keys before each request's first
    number: int

    def own(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Returns the keywords for these requests alone."""
        own = dict(keywords)
        if "indices" in own:
            indices = own["indices"][0][self.rows]
            own["indices"] = indices + (indices >= 0) * self.padding
        if "key" in own:  # each call needs a dropout mask of its own
            own["key"] = importlib.import_module("jax.random").fold_in(own["key"], self.number)
        if "seed" in own:
            own["seed"] = own["seed"] * MOST_REQUESTS + self.number
        return own


def _gathering(
    case: Case, layout: str, arrays: _Operations, batches: list[_RequestGroup], prepare: Function
) -> Function:
    import numpy as np

    places = key_places(case)
    calls = [
        _GroupCall(
            prepare(one.dense_case(arrays)),
            arrays.table(one.queries),
            tuple(arrays.table(x[one.keys]) for x in places),
            arrays.table((~one.real_keys).sum(1)[:, None, None]),
            number,
        )
        for number, one in enumerate(batches)
    ]
    rows = np.concatenate([np.where(one.real_queries, one.queries, -1).ravel() for one in batches])
    order = arrays.table(np.argsort(rows)[-sum(case.q_lens) :])  # padding sorts first

    def turned(x: Any) -> Any:
        """Between the plugin's layout and BSHD."""
        return x if layout == "BSHD" else x.swapaxes(1, 2)

    def joined(parts: list[Any]) -> Any:
        flat = [x.reshape(-1, *x.shape[2:]) for x in parts]
        return (arrays.concatenate(flat) if flat[1:] else flat[0])[order][None]

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        q, k, v = map(turned, (q, k, v))
        results = [
            one.call(*map(turned, (q[0][one.rows], k[one.keys], v[one.keys])), **one.own(keywords)) for one in calls
        ]
        out = turned(joined([turned(result[0] if case.lse else result) for result in results]))
        return (out, joined([result[1].swapaxes(1, 2) for result in results]).swapaxes(1, 2)) if case.lse else out

    return run


def _dense(case: Case) -> Case:
    plain: dict[str, Any] = dict.fromkeys(("requests", "page_size", "shared_prefix", "kv_dtype")) | {"latent": False}
    return replace(case, dtype="bfloat16" if case.dtype == "fp8" else case.dtype, **plain)


def _dequantising(case: Case, arrays: _Operations, call: Function) -> Function:
    scales, dtype = (case.q_scale, case.k_scale, case.v_scale), _dense(case).dtype
    if scales == (1, 1, 1):
        return call
    note(detail="dequantised")

    def run(*qkv: Any, **keywords: Any) -> Any:
        return call(
            *(x if by == 1 else arrays.cast(x, dtype) * by for x, by in zip(qkv, scales, strict=True)), **keywords
        )

    return run
