"""Attention sinks, as in gpt-oss: each head has a logit that takes a share of the softmax, and has no value."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax.features.base import Feature, Mistake, Pullback, RivalLogit, ScoreTile
from attnbench.problem import parsers
from attnbench.problem.case import changed
from attnbench.problem.definitions import Property, Tensor, Topic

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase


_AXES = (None, "heads", None, None)
_SINKS = RivalLogit(
    "sinks",
    _AXES,
    dtype="float32",
    passed_as="keyword",
    follows_layout=False,
    squeezed=True,
    draw=lambda noise, _: noise / 2,
    gradient=Tensor("dsinks", _AXES, dtype="float32", follows_layout=False, squeezed=True),
)


class Sinks(Feature):
    properties = (
        Property("sinks", bool, parsers.switch, False, "Whether each head has an attention sink.", opt_in=True),
    )
    topics = (
        Topic("sinks", {"sinks": [True]}),
        Topic("sinks", {"sinks": [True]}, {"mask": ["window:65"], "kv_heads": [2]}),
        Topic("sinks", {"sinks": [True]}, {"mask": ["causal"], "seq": [1], "kv_seq": [257], "phase": ["fwd"]}),
        Topic(
            "sinks in empty rows", {"sinks": [True], "lse": [True], "mask": ["causal"], "seq": [256], "kv_seq": [128]}
        ),
    )

    def tensors(self, case: SoftmaxCase) -> tuple[Tensor, ...]:
        return (_SINKS,)

    def extra_logit(self, tile: ScoreTile) -> tuple[Any, Pullback]:
        return tile.read(_SINKS), lambda gradient: tile.add_gradient(_SINKS, gradient)

    def mistakes(self, case: SoftmaxCase) -> Iterator[Mistake]:
        def using(cause: str, change: Pullback) -> Mistake:
            return Mistake(cause, case, lambda inputs: inputs | {"sinks": change(inputs["sinks"])})

        yield Mistake("sinks ignored", changed(case, sinks=False))
        yield using("sinks multiplied by the scale", lambda sinks: sinks * case.scale)
        yield using("sinks counted twice", lambda sinks: sinks + math.log(2))
        yield using("sinks taken as base-2 logits", lambda sinks: sinks * math.log(2))
        yield using("the first head's sink used for all", lambda sinks: sinks[:, [0] * case.heads])
        if case.group > 1:
            kv_heads = [head // case.group for head in range(case.heads)]
            yield using("sinks indexed by the key/value head", lambda sinks: sinks[:, kv_heads])
        if cap := case.softcap:
            yield using("sinks capped", lambda sinks: cap * (2 / (1 + math.e ** (-2 * sinks / cap)) - 1))
