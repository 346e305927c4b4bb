"""What a feature of softmax attention is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from attnbench.problem.definitions import Property, Tensor, Tensors, Topic

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase

Pullback = Callable[[Any], Any]


class RivalLogit(Tensor):
    """A logit for each head that competes with the keys. It is drawn around the longest row's log-sum-exp."""


@dataclass(frozen=True)
class Mistake:
    """A common kernel bug, described by the attention that a kernel with the bug would compute."""

    cause: str
    case: SoftmaxCase
    inputs: Callable[[Tensors], Tensors] = lambda inputs: inputs
    reverses_features: bool = False  # they change the scores in the opposite order
    swaps_axes: bool = False  # the output has its heads and sequence swapped
    # Increasingly general causes, for an output that cannot distinguish this mistake from similar ones.
    families: tuple[str, ...] = ()
    # A decoy is never reported. It only tests whether the output can distinguish similar mistakes.
    is_decoy: bool = False


class ScoreTile(Protocol):
    """The part of the score matrix that the reference is computing. Its arrays are (batch, heads, queries, keys)."""

    case: SoftmaxCase
    xp: Any  # NumPy or torch

    @property
    def indices(self) -> tuple[Any, Any, Any, Any]:
        """b, h, i and j, each along its own axis."""

    def round(self, x: Any) -> Any:
        """Rounds to the case's dtype in plain attention, which sets the limit.

        It does nothing in the float64 answer.
        """

    def position(self, i: Any) -> Any:
        """Where query i stands among the keys."""

    def within_request(self, i: Any, j: Any) -> tuple[Any, Any]:
        """The indices of query i and key j, counted from the start of the query's own request."""

    def vector(self, values: tuple[float, ...]) -> Any: ...

    def read(self, tensor: Tensor) -> Any:
        """The tile's piece of an input."""

    def add_gradient(self, tensor: Tensor, gradient: Any) -> None:
        """Sums it over the axes that the tensor lacks."""


class Feature:
    """A change to the mathematics. It applies where its first property is set, and overrides what it needs."""

    properties: tuple[Property, ...]
    topics: tuple[Topic, ...]
    # The error limit grows with the size of the scores, as they are before the first feature for which this is false.
    widens_limit = True
    keeps_gaps = True  # two logits that are far apart before its change are still far apart after it

    def tensors(self, case: SoftmaxCase) -> tuple[Tensor, ...]:
        """Further inputs, which a plugin gets as keywords."""
        return ()

    def change_scores(self, tile: ScoreTile, scores: Any) -> tuple[Any, Pullback]:
        """The new scores, and the function from their gradient to that of the old ones."""
        return scores, lambda gradient: gradient

    def change_weights(self, tile: ScoreTile, weights: Any) -> tuple[Any, Pullback]:
        """The same for the weights, after the softmax."""
        return weights, lambda gradient: gradient

    def extra_logit(self, tile: ScoreTile) -> tuple[Any, Pullback] | None:
        """One that joins each row's softmax and has no value, and the function that takes its gradient."""
        return None

    def edge_logits(self, case: SoftmaxCase, level: Any) -> tuple[Any, float] | None:
        """For the edge inputs, in place of `level`: the logit of a row's edge keys, and the lead of its first key."""
        return None

    def suits_large_logits(self, case: SoftmaxCase) -> bool:
        """Whether the input sets with huge logits have an answer that rounding cannot change."""
        return True

    def mistakes(self, case: SoftmaxCase) -> Iterable[Mistake]:
        return ()
