"""Dropout on the attention weights. Each kernel draws a mask of its own, which `dropout_probe` reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax.features.base import Feature, Mistake, Pullback, ScoreTile
from attnbench.problem import parsers
from attnbench.problem.case import changed
from attnbench.problem.definitions import Property, Tensor, Topic
from attnbench.problem.dtypes import LARGEST, QUANTISED
from attnbench.problem.encodings import Integers

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase

# All input sets have the same seed, so a kernel's mask is read only once.
SEED = Tensor(
    "seed", (None,) * 4, dtype="int32", encoding=Integers(), passed_as="seed", follows_layout=False, squeezed=True
)
_MOST_GAIN = 4


@dataclass(frozen=True, eq=False)
class KeptWeights:
    """Which weights a kernel keeps, in some batch elements, heads and rows. Keys count within their request."""

    kept: Any
    places: tuple[Any, Any, Any]  # where each batch element, head and row lies in `kept`
    renormalises: bool = False  # a mistake


def objection_to_dropout(case: SoftmaxCase) -> str | None:
    if not case.dropout:
        return None
    others = {
        "a paged KV cache": case.page_size,
        "FP8": QUANTISED in (case.dtype, case.kv_dtype),
        "latent attention": case.latent,
        "selected keys": case.top_k,
        "a stop-gradient": case.stop_gradient,
    }
    if other := next((name for name, is_set in others.items() if is_set), None):
        return f"dropout does not combine with {other}. Remove one of them."
    if case.dtype == "float16" and 2 * abs(case.value_outlier) / (1 - case.dropout) > LARGEST["float16"]:
        return "dropout's 1 / (1 - P) makes the outlier in v overflow float16. Lower --value-outlier, or use bfloat16."
    if (case.alibi or case.score_mod) and (case.dtype == "float16" or case.logit_gain > _MOST_GAIN):
        return (
            "ALiBi or a score_mod can make a weight underflow, and the dropout mask cannot be read there. "
            f"Use bfloat16 or float32, and a --logit-gain of at most {_MOST_GAIN}."
        )
    return None


class Dropout(Feature):
    properties = (
        Property(
            "dropout",
            float,
            parsers.real(0, 0.99, none=0.0),
            0.0,
            "The probability that an attention weight is zeroed after the softmax.",
            spellings=("dropout_p", "attention_dropout", "attn_dropout"),
            opt_in=True,
            objection=objection_to_dropout,
        ),
    )
    topics = (
        Topic("dropout", {"dropout": [0.1]}, {"seq": [130], "mask": ["none", "causal"], "kv_heads": [2]}),
        Topic("dropout on requests", {"dropout": [0.5], "requests": ["q130_q1_q64"]}, {"heads": [2]}),
    )

    def tensors(self, case: SoftmaxCase) -> tuple[Tensor, ...]:
        return (SEED,)

    def change_weights(self, tile: ScoreTile, weights: Any) -> tuple[Any, Pullback]:
        """Until a kernel's mask has been read, nothing is dropped."""
        if not (mask := tile.case._kept):
            return super().change_weights(tile, weights)
        b, h, i, j = tile.indices
        own_j = tile.within_request(i, j)[1].clip(0, mask.kept.shape[3] - 1)
        kept = mask.kept[mask.places[0][b], mask.places[1][h], mask.places[2][i], own_j]

        def dropping(x: Any) -> Any:
            return tile.round(x * kept / (1 - tile.case.dropout))

        if mask.renormalises:
            return weights * kept / (weights * kept).sum(-1)[..., None].clip(1e-30, None), dropping
        return dropping(weights), dropping

    def suits_large_logits(self, case: SoftmaxCase) -> bool:
        """If a feature breaks the ties, rounding decides the weights, and so how much of a row is dropped."""
        return not (case.softcap or case.alibi or case.bias or case.score_mod)

    def mistakes(self, case: SoftmaxCase) -> Iterator[Mistake]:
        if case._kept:
            renormalised = changed(case, _kept=replace(case._kept, renormalises=True))
            yield Mistake("dropout applied before the softmax, which makes each row sum to 1", renormalised)
