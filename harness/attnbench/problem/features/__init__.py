"""Changes to the mathematics, one in each module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench.problem.features import alibi, bias, sinks, softcap

if TYPE_CHECKING:
    from attnbench.problem.case import Case
    from attnbench.problem.definitions import Feature

# In the order in which they change the scores, and in which a plugin's `backward` returns their gradients.
ALL: tuple[Feature, ...] = (softcap.Softcap(), alibi.Alibi(), bias.Bias(), sinks.Sinks())


def features_of(case: Case) -> list[Feature]:
    return [feature for feature in ALL if getattr(case, feature.properties[0].name)]
