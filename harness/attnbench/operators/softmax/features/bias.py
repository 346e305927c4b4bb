"""A bias that is added to the scores after the scale and any cap, and may be trained, as in T5."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax.features.base import Feature, Mistake, Pullback, ScoreTile
from attnbench.problem import parsers
from attnbench.problem.case import changed
from attnbench.problem.definitions import Property, Tensor, Topic

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase


def _needs_a_bias(case: SoftmaxCase) -> str | None:
    remedy = "Add --bias heads or --bias full, or pass --bias-gradient false."
    return f"there is no bias to have a gradient. {remedy}" if case.bias_gradient and not case.bias else None


class Bias(Feature):
    properties = (
        Property(
            "bias",
            str,
            parsers.choice("none", "heads", "full", none=None),
            None,
            "Adds a bias tensor to the logits: one that the batch shares (`heads`), or one for each batch "
            "element (`full`).",
            values=("heads", "full"),
            opt_in=True,
        ),
        Property(
            "bias_gradient",
            bool,
            parsers.switch,
            False,
            "Whether the bias gets a gradient. It is always false in phase `fwd`.",
            opt_in=True,
            matters=lambda values: values["phase"] != "fwd",
            objection=_needs_a_bias,
        ),
    )
    topics = (
        Topic("bias", {"bias": ["heads"]}),
        Topic("bias", {"bias": ["full"]}, {"mask": ["causal"], "seq": [100], "kv_seq": [200], "kv_heads": [2]}),
        Topic("bias gradient", {"bias": ["heads", "full"], "bias_gradient": [True], "phase": ["fwdbwd"]}),
    )

    def tensors(self, case: SoftmaxCase) -> tuple[Tensor, ...]:
        axes = ("batch" if case.bias == "full" else None, "heads", "seq", "kv_seq")
        factors = {"the scale is applied to it": case.scale}
        gradient = Tensor("dbias", axes, follows_layout=False, usual_factors=factors) if case.bias_gradient else None
        return (Tensor("bias", axes, passed_as="keyword", follows_layout=False, gradient=gradient),)

    def change_scores(self, tile: ScoreTile, scores: Any) -> tuple[Any, Pullback]:
        (bias,) = self.tensors(tile.case)

        def pullback(gradient: Any) -> Any:
            tile.add_gradient(bias, gradient)
            return gradient

        return tile.round(scores + tile.read(bias)), pullback

    def mistakes(self, case: SoftmaxCase) -> Iterator[Mistake]:
        def using(cause: str, change: Pullback) -> Mistake:
            return Mistake(cause, case, lambda inputs: inputs | {"bias": change(inputs["bias"])})

        yield Mistake("bias ignored", changed(case, bias=None, bias_gradient=False))
        yield using("bias added before the scale", lambda bias: bias * case.scale)
        yield using("bias added to base-2 scores without log2(e)", lambda bias: bias * math.log(2))
        yield using("the first head's bias used for all", lambda bias: bias[:, [0] * case.heads])
        if case.bias == "full":
            yield using("the first batch element's bias used for all", lambda bias: bias[[0] * case.batch])
        if case.seq == case.kv_seq:
            yield using("bias transposed", lambda bias: bias.swapaxes(2, 3))
