"""A FlexAttention score_mod, which changes each scaled score before any other feature does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax.features.base import Feature, Mistake, Pullback, ScoreTile
from attnbench.operators.softmax.score_mod import ScoreMod, score_mod_spelling
from attnbench.problem.case import changed
from attnbench.problem.definitions import Property

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase


def _needs_its_function(case: SoftmaxCase) -> None:
    """Reading the file raises if it lacks the function."""
    _ = case.score_mod and case.score_mod.source


class ModifiedScores(Feature):
    properties = (
        Property(
            "score_mod",
            str,
            score_mod_spelling,
            None,
            "A FlexAttention `score_mod` to apply to the scaled logits, as `FILE.py:NAME`.",
            opt_in=True,
            objection=_needs_its_function,
        ),
    )
    topics = ()  # they name a file, so conformance/topics.py has them
    widens_limit = False  # what it adds can be huge on rows that it leaves unharmed
    keeps_gaps = False

    def change_scores(self, tile: ScoreTile, scores: Any) -> tuple[Any, Pullback]:
        """Flex applies it in float32, so plain attention does not round its result."""
        b, h, i, j = tile.indices
        value, slope = tile.case.score_mod.value_and_slope(scores, b, h, *tile.within_request(i, j))
        # The slope may be NaN where a key is hidden.
        return value, lambda gradient: tile.round(tile.xp.where(gradient == 0, gradient, gradient * slope))

    def edge_logits(self, case: SoftmaxCase, level: Any) -> tuple[Any, float] | None:
        """A cap shows only where it squeezes large, unequal logits together."""
        score = case.score_mod.saturating_score
        return None if score is None else (level.clip(score, None), 3)

    def suits_large_logits(self, case: SoftmaxCase) -> bool:
        return bool(case.score_mod.suits_extreme_scores)

    def mistakes(self, case: SoftmaxCase) -> Iterator[Mistake]:
        def misapplied(cause: str, **how: Any) -> Mistake:
            return Mistake(cause, changed(case, score_mod=_Misapplied(case.score_mod, **how)))

        yield Mistake("score_mod ignored", changed(case, score_mod=None))
        yield misapplied("score_mod applied before the scale", factor=case.scale)
        yield misapplied("score_mod gets q_idx and kv_idx swapped", indices=lambda b, h, i, j: (b, h, j, i))
        yield misapplied("score_mod gets head 0 for all heads", indices=lambda b, h, i, j: (b, h * 0, i, j))
        if case.kv_heads > 1 and case.group > 1:
            yield misapplied("score_mod gets the KV head", indices=lambda b, h, i, j: (b, h // case.group, i, j))
        if case.needs_gradients:
            yield misapplied("score_mod's derivative left out", differentiates=False)


@dataclass(frozen=True)
class _Misapplied:
    right: ScoreMod
    indices: Callable[..., tuple[Any, ...]] = lambda *indices: indices
    factor: float = 1.0
    differentiates: bool = True

    def value_and_slope(self, scores: Any, *indices: Any) -> tuple[Any, Any]:
        value, slope = self.right.value_and_slope(scores / self.factor, *self.indices(*indices))
        return value * self.factor, slope if self.differentiates else 1.0
