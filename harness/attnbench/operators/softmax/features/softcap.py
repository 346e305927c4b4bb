"""A cap on the scores, as in Gemma 2."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax.features.base import Feature, Mistake, Pullback, ScoreTile
from attnbench.problem import parsers
from attnbench.problem.case import changed
from attnbench.problem.definitions import Property, Topic

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase

_HIGHEST_LOGIT = 50


class Softcap(Feature):
    properties = (
        Property(
            "softcap",
            float,
            parsers.real(0.1, 1e4, none=None),
            None,
            "Soft-caps the logits at this value, as `cap * tanh(logit / cap)`.",
            spellings=("logit_softcap", "attn_logit_softcapping"),
            opt_in=True,
        ),
    )
    topics = (Topic("softcap", {"softcap": [5.0]}),)
    keeps_gaps = False

    def change_scores(self, tile: ScoreTile, scores: Any) -> tuple[Any, Pullback]:
        cap = tile.case.softcap
        squashed = tile.round(tile.xp.tanh(tile.round(scores / cap)))
        return tile.round(squashed * cap), lambda gradient: tile.round(gradient * (1 - squashed * squashed))

    def edge_logits(self, case: SoftmaxCase, level: Any) -> tuple[Any, float]:
        """A cap shows only where it squeezes large, unequal logits together."""
        return level.clip(min(case.softcap, _HIGHEST_LOGIT), None), 3

    def mistakes(self, case: SoftmaxCase) -> Iterator[Mistake]:
        yield Mistake("softcap ignored, or a clamp in its place", changed(case, softcap=None))
        if case.alibi or case.bias:
            yield Mistake("softcap applied after the bias, not before", case, reverses_features=True)
