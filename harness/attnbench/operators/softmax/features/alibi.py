"""ALiBi: a penalty on each score, in proportion to the distance between query and key."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax.features.base import Feature, Mistake, Pullback, ScoreTile
from attnbench.problem import parsers
from attnbench.problem.case import changed
from attnbench.problem.definitions import Property, Topic

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase


def slopes(heads: int) -> tuple[float, ...]:
    """Returns a slope for each query head, as in the ALiBi paper."""
    whole = 2 ** int(math.log2(heads))
    found = [2 ** (-8 * (n + 1) / whole) for n in range(whole)]
    return (*found, *(2 ** (-8 * (n + 0.5) / whole) for n in range(heads - whole)))


class Alibi(Feature):
    properties = (
        Property(
            "alibi", bool, parsers.switch, False, "Whether the ALiBi position bias is added to the logits.", opt_in=True
        ),
    )
    topics = (Topic("ALiBi", {"alibi": [True]}),)
    widens_limit = False  # the penalty can be huge on rows that it leaves unharmed

    def change_scores(self, tile: ScoreTile, scores: Any) -> tuple[Any, Pullback]:
        _, h, i, j = tile.indices
        penalty = tile.vector(slopes(tile.case.heads))[h] * abs(tile.position(i) - j)
        return tile.round(scores - tile.round(penalty)), lambda gradient: gradient

    def mistakes(self, case: SoftmaxCase) -> Iterator[Mistake]:
        yield Mistake("ALiBi ignored", changed(case, alibi=False))
