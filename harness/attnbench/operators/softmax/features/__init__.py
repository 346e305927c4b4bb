"""Changes to the mathematics, one in each module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench.operators.softmax.features import alibi, bias, dropout, score_mod, selection, sinks, softcap

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase
    from attnbench.operators.softmax.features.base import Feature

# In the order in which they change the scores, and in which a plugin's `backward` returns their gradients.
ALL: tuple[Feature, ...] = (
    score_mod.ModifiedScores(),
    softcap.Softcap(),
    alibi.Alibi(),
    bias.Bias(),
    sinks.Sinks(),
    selection.Selection(),
    dropout.Dropout(),
)


def features_of(case: SoftmaxCase) -> list[Feature]:
    return [feature for feature in ALL if getattr(case, feature.properties[0].name)]
