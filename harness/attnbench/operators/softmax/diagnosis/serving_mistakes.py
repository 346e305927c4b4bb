"""The usual mistakes with requests, pages and FP8 scales, each as the attention that it computes instead."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.diagnosis.mistakes import Rule, mask_mistakes
from attnbench.operators.softmax.features.base import Mistake
from attnbench.operators.softmax.masks.packed import Packed
from attnbench.operators.softmax.tensors import qkv_of
from attnbench.problem.definitions import Tensors
from attnbench.problem.encodings import Paged
from attnbench.problem.pages import PageTable, slots_of
from attnbench.reference.arrays import Arrays

_LEAK = "keys leak between requests"
SPARE_SLOTS = "it reads slots that no request owns, past a request's end or in a wrong page"


def request_mistakes(arrays: Arrays, case: SoftmaxCase) -> Iterator[Mistake]:
    """Yields the mistakes with requests and pages that apply to a flattened case."""
    assert isinstance(case.mask, Packed)
    yield from _within_each_request(case, case.mask)
    yield from () if case.top_k else _across_requests(case)  # indices keep a query within its request
    if not case.needs_gradients:  # these rearrange K and V, so they explain no gradient
        reader = _Reader(arrays, case)
        yield from reader.wrong_lengths()
        yield from reader.wrong_pages() if case.page_size else reader.wrong_starts()
        yield from reader.wrong_prefixes() if case.shared_prefix else ()


def scale_mistakes(case: SoftmaxCase) -> Iterator[Mistake]:
    def scaled(cause: str, **factors: float) -> Mistake:
        return Mistake(cause, case, lambda inputs: inputs | {name: inputs[name] * by for name, by in factors.items()})

    inverse = {tensor.name: 1 / tensor.encoding.scale for tensor in qkv_of(case) if tensor.encoding.scale != 1}
    for count in range(1, len(inverse) + 1):
        for names in itertools.combinations(inverse, count):
            cause = " and ".join(f"{name}_scale" for name in names)
            yield scaled(f"{cause} ignored", **{name: inverse[name] for name in names})
    if (ratio := case.v_scale / case.k_scale) != 1:
        yield scaled("k_scale and v_scale swapped", k=ratio, v=1 / ratio)
        yield scaled("v_scale used for K too", k=ratio)
        yield scaled("k_scale used for V too", v=1 / ratio)
    if inverse:
        yield scaled("the FP8 scales divided by, not multiplied", **{name: by**2 for name, by in inverse.items()})


def _within_each_request(case: SoftmaxCase, mask: Packed) -> Iterator[Mistake]:
    """Yields the mistakes of a dense case, made in every request that they apply to."""
    alone = [replace(case, seq=run.mask.seq, kv_seq=run.mask.kv_seq, mask=run.mask) for run in mask._runs]
    found = [{mistake.cause: mistake for mistake in mask_mistakes(one)} for one in alone]
    for cause, mistake in max(found, key=len).items():
        pairs = zip(mask._runs, found, strict=True)
        runs = (replace(run, mask=own[cause].case.mask) if cause in own else run for run, own in pairs)
        yield replace(mistake, case=replace(case, mask=replace(mask, _runs=tuple(runs))))


def _across_requests(case: SoftmaxCase) -> Iterator[Mistake]:
    right = case.mask
    whole = replace(right.requests[0], seq=case.seq, kv_seq=case.kv_seq)
    rules = {
        "each query sees the earlier requests too": lambda b, h, i, j: j <= right.position(i),
        "each query sees all of them": lambda b, h, i, j: j >= 0,
        "the batch is taken as one sequence": whole.visible,
    }
    for how, rule in rules.items():
        yield Mistake(
            f"{_LEAK}: {how}", replace(case, mask=Rule(case.seq, case.kv_seq, rule, right)), families=(_LEAK,)
        )


class _Reader:
    """Mistakes in which each request reads other slots than its own. Without pages, a slot is a packed index."""

    def __init__(self, arrays: Arrays, case: SoftmaxCase) -> None:
        self._arrays, self._case, self._lens = arrays, case, case.kv_lens
        self._is_paged = bool(case.page_size)
        self._starts = [0, *itertools.accumulate(case.kv_lens)][:-1]

    def wrong_lengths(self) -> Iterator[Mistake]:
        own, size = self._lens, self._case.page_size or 1
        whole_pages = [-(-length // size) * size for length in own]
        choices = [("the last page read whole", whole_pages), ("one key too many", [length + 1 for length in own])]
        for side, other in (("next", own[1:] + own[:1]), ("previous", own[-1:] + own[:-1])):
            # A kernel may stop at the request's own end, or at that of its pages.
            for lengths in (list(other), list(map(min, other, own)), list(map(min, other, whole_pages))):
                choices.append((f"the length of a neighbouring request used: the {side} one's", lengths))
        choices.append(("the first request's length used for all", [own[0]] * len(own)))
        for cause, lengths in choices:
            if tuple(lengths) != own:
                table, overruns = self._case.page_table, all(map(operator.ge, lengths, own))
                mistake = self._paged(cause, table, lengths) if self._is_paged else self._ragged(cause, lengths)
                yield replace(mistake, families=(SPARE_SLOTS,) if overruns and self._is_paged else ())

    def wrong_pages(self) -> Iterator[Mistake]:
        table = self._case.page_table
        counts = [len(pages) for pages in table]
        in_order = {
            "the pool is read in order": [0, *itertools.accumulate(counts)],
            "each request is given an equal share of the pool": range(0, max(counts) * len(counts), max(counts)),
            "each request is read from the start of the pool": [0] * len(counts),
            "the pages are taken to follow each request's first": [pages[0] for pages in table],
        }
        for how, firsts in in_order.items():
            following = tuple(tuple(range(first, first + n)) for first, n in zip(firsts, counts, strict=False))
            yield self._paged(f"the page table ignored: {how}", following)
        for n in (1, -1):
            cause = "the page table off by one"
            yield self._paged(f"{cause}: {n:+} on each page", tuple(tuple(page + n for page in row) for row in table))
            yield self._paged(f"{cause} request", table[n:] + table[:n])
        yield self._paged("the page table off by one entry", tuple(row[1:] for row in table))

    def wrong_prefixes(self) -> Iterator[Mistake]:
        """These are mistakes of a cascade, which attends to the prefix apart from the rest."""
        table, keys = self._case.page_table, self._case.shared_prefix
        prefix = table[0][: keys // self._case.page_size]
        twice = tuple(prefix + row for row in table)
        yield self._paged("the shared prefix counted twice", twice, [length + keys for length in self._lens])
        if keys < min(self._lens):
            rest = tuple(row[len(prefix) :] for row in table)
            yield self._paged("the shared prefix left out", rest, [length - keys for length in self._lens])

    def wrong_starts(self) -> Iterator[Mistake]:
        earlier = [max(0, start - 1) for start in self._starts]
        longer = [length + (start > 0) for start, length in zip(self._starts, self._lens, strict=True)]
        yield self._ragged(f"{_LEAK}: each sees the last key of the one before", longer, earlier)
        yield self._ragged(f"{_LEAK}: each reads from the start of K and V", self._lens, [0] * len(earlier))

    def _paged(self, cause: str, table: PageTable, lengths: Sequence[int] = ()) -> Mistake:
        """A table is padded with page 0."""
        size, lengths = self._case.page_size, tuple(lengths or self._lens)
        padded = tuple(row + (0,) * (length // size + 1 - len(row)) for row, length in zip(table, lengths, strict=True))
        return self._reading(cause, slots_of(padded, lengths, size), lengths)

    def _ragged(self, cause: str, lengths: Sequence[int], starts: Sequence[int] = ()) -> Mistake:
        spans = [
            range(self._case.kv_seq)[start : start + n]
            for start, n in zip(starts or self._starts, lengths, strict=True)
        ]
        return self._reading(cause, list(itertools.chain(*spans)), tuple(map(len, spans)))

    def _reading(self, cause: str, slots: list[int], lengths: tuple[int, ...]) -> Mistake:
        case = self._case

        def read(inputs: Tensors) -> Tensors:
            _, *cache = qkv_of(case)
            stored = {
                one.name: one.encoding.pool(self._arrays, inputs[one.name])
                if isinstance(one.encoding, Paged)
                else inputs[one.name]
                for one in cache
            }
            index: Any = self._arrays.indices(slots) % stored["k"].shape[2]
            return inputs | {name: x[:, :, index] for name, x in stored.items()}

        mask = Packed.of(case.mask.requests[0], case.q_lens, lengths)
        return Mistake(cause, replace(case, kv_seq=mask.kv_seq, mask=mask), read)
