"""Selected keys: each query, or each block of queries, attends only to the keys that an input names."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax.features.base import Feature, Mistake
from attnbench.operators.softmax.masks.base import Mask, overlap
from attnbench.operators.softmax.masks.none import NoMask
from attnbench.operators.softmax.masks.packed import Packed
from attnbench.problem import parsers
from attnbench.problem.case import changed
from attnbench.problem.definitions import Property, Tensor, Tensors, Topic
from attnbench.problem.encodings import Integers
from attnbench.problem.requests import LONGEST_SEQUENCE

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase

_PADDING_READ = "the index -1 read as a key"
_CAUSAL = {"mask": ["causal"]}


def _objection(case: SoftmaxCase) -> str | None:
    if case.top_k_block and not case.top_k:
        return "--top-k-block gives the size of the selected blocks. Add --top-k, which gives their number."
    if case.top_k_block and case.packed:
        return "blocks are selected in dense batches only. Remove --top-k-block, or --requests and --page-size."
    if case.top_k and case.stop_gradient:
        return "a stop-gradient does not combine with selected keys. Remove --stop-gradient or --top-k."
    return None


class Selection(Feature):
    """It changes no score. The reference's tiles hold just the selected keys: see reference/selected.py."""

    properties = (
        Property(
            "top_k",
            int,
            parsers.whole(LONGEST_SEQUENCE, none=None),
            None,
            "For sparse attention, the number of keys that each query selects, or of blocks with `top_k_block`.",
            spellings=("topk", "index_topk"),
            opt_in=True,
            objection=_objection,
        ),
        Property(
            "top_k_block",
            int,
            parsers.whole(2**16, none=None),
            None,
            "For block-sparse attention, the number of queries and of keys in a block.",
            opt_in=True,
        ),
    )
    topics = (
        Topic("selected keys", {"top_k": [24]}, _CAUSAL | {"seq": [130], "kv_heads": [2]}),
        Topic("selected keys", {"top_k": [64, 200]}, {"seq": [33], "kv_seq": [300], "heads": [2]}),
        Topic("selected keys on requests", {"top_k": [64], "requests": ["q70_q1s129_q4s65"]}, _CAUSAL),
        Topic(
            "selected latent keys",
            {"top_k": [64], "latent": [True]},
            _CAUSAL | {"batch": [1], "seq": [80], "heads": [8], "kv_heads": [1], "head_dim": [576], "value_dim": [512]},
        ),
        Topic("selected blocks", {"top_k": [2], "top_k_block": [128]}, {"batch": [1], "seq": [512], "heads": [2]}),
        Topic("selected blocks", {"top_k": [3], "top_k_block": [64]}, _CAUSAL | {"seq": [300], "kv_heads": [2]}),
    )

    def tensors(self, case: SoftmaxCase) -> tuple[Tensor, ...]:
        return (indices_of(case),)

    def mistakes(self, case: SoftmaxCase) -> Iterator[Mistake]:
        def using(cause: str, change: Callable[[Any], Any], on: SoftmaxCase = case) -> Mistake:
            def inputs(given: Tensors) -> Tensors:
                return given | {"indices": change(given["indices"])}

            return Mistake(cause, on, inputs, families=(_PADDING_READ,) * cause.startswith(_PADDING_READ))

        yield Mistake("indices ignored", changed(case, top_k=None, top_k_block=None))
        yield using("the last index of each row ignored", lambda x: _first(x, x.shape[-1] - 1))
        if (units := case.query_blocks) > 1:
            yield using("the first query's indices used for all", lambda x: x[:, :, [0] * units])
        if case.batch > 1:
            yield using("the first batch element's indices used for all", lambda x: x[[0] * case.batch])
        if case.top_k_block and case.heads > 1:
            yield using("the first head's indices used for all", lambda x: x[:, [0] * case.heads])
        if case.top_k_block and 1 < case.group < case.heads:
            first = [head // case.group * case.group for head in range(case.heads)]
            yield using("the heads of a group all use the first one's indices", lambda x: x[:, first])
        everything = NoMask(case.seq, case.kv_seq)
        unmasked = replace(case, mask=Packed.of(everything, case.q_lens, case.kv_lens) if case.packed else everything)
        targets = {"the first": 0} | ({} if case.packed else {"the last": (case.kv_seq - 1) // (case.top_k_block or 1)})
        for (which, key), once, on in itertools.product(targets.items(), (False, True), (case, unmasked)):
            yield using(f"{_PADDING_READ}: {which} one", _reading_padding(key, once), on)


@dataclass(frozen=True)
class _Indices(Integers):
    """Rows of `width` distinct indices, which may end in -1. An index stands for `unit` keys."""

    mask: Mask
    width: int
    unit: int

    def stand_in(self) -> bytes:
        """Each row has the first keys that it may see, so it holds no -1 where a real call has a key."""
        units = -(-max(block.single.kv_seq for block in self.mask._blocks(0)) // self.unit)
        every, padding = memoryview(struct.pack(f"<{units}i", *range(units))), memoryview(b"\xff" * 4 * self.width)
        pieces = []
        for mask in (block.single for block in self.mask._blocks(0)):
            for first in range(0, mask.seq, self.unit):
                left, stop = self.width, 0
                for span in mask._keys_for(range(first, min(first + self.unit, mask.seq))):
                    if keys := overlap(span, range(mask.kv_seq)):
                        taken = range(max(stop, keys.start // self.unit), keys[-1] // self.unit + 1)[:left]
                        pieces.append(every[4 * taken.start : 4 * taken.stop])
                        left, stop = left - len(taken), taken.stop
                pieces.append(padding[: 4 * left])
        return b"".join(pieces)


def indices_of(case: SoftmaxCase) -> Tensor:
    axes = ("heads", "query_blocks") if case.top_k_block else (None, "seq")
    return Tensor(
        "indices",
        ("batch", *axes, "top_k"),
        dtype="int32",
        encoding=_Indices(case.mask, case.top_k, case.top_k_block or 1),
        passed_as="keyword",
        follows_layout=False,
        squeezed=True,
    )


def _first(indices: Any, count: int) -> Any:
    kept = indices * 1
    kept[..., count:] = -1
    return kept


def _reading_padding(key: int, once: bool) -> Callable[[Any], Any]:
    """A kernel that gathers reads that key for each -1. One that scatters into a mask reads it once at most."""

    def change(indices: Any) -> Any:
        is_read = indices < 0
        if once:
            is_read = is_read & (is_read.cumsum(-1) == 1) & ~(indices == key).any(-1)[..., None]
        return indices + is_read * (key + 1)

    return change
