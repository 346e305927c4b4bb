"""The three operators of linear attention, as the harness sees them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from attnbench.operators.linear import tensors
from attnbench.operators.linear.case import LISTED, LinearCase
from attnbench.problem.case import flattened
from attnbench.problem.definitions import Tensor
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.operator import Operator, Work
from attnbench.problem.tensors import gradients_of

if TYPE_CHECKING:
    from attnbench.problem.conformance import Conformance
    from attnbench.reference.arrays import Arrays
    from attnbench.reference.input_set import InputSet


class LinearAttention(Operator[LinearCase]):
    properties = LISTED
    conventions = tensors.CONVENTIONS

    def __init__(self, name: str) -> None:
        # A case finds its operator through its class, so each of the three needs a class of its own.
        self.name, self.case_type = name, type(LinearCase.__name__, (LinearCase,), {})
        super().__init__()

    def inputs(self, case: LinearCase) -> list[Tensor]:
        return tensors.inputs(case)

    def results(self, case: LinearCase) -> list[Tensor]:
        return tensors.results(case)

    def input_sets(self, arrays: Arrays, case: LinearCase, seed: int, most_work: float = math.inf) -> list[InputSet]:
        from attnbench.operators.linear.inputs import input_sets

        return input_sets(arrays, flattened(case), seed, most_work)

    def work(self, case: LinearCase, expectation: Any = None) -> Work:
        """Counts the recurrence's products with the state, and not the extra products of a chunked algorithm."""
        case = flattened(case)
        products = 3 if case.has_beta else 2
        flops = 2 * products * case.head_dim * case.value_dim * case.heads * sum(case.q_lens)
        given = self.inputs(case)
        forward = _bytes(case, [one for one in given if one.passed_as != "cotangent"] + self.results(case))
        backward = _bytes(case, [one for one in given if one.passed_as == "cotangent"] + gradients_of(case))
        return {
            "fwd": Work(flops, forward),
            "bwd": Work(2 * flops, forward + backward),
            "fwdbwd": Work(3 * flops, 2 * forward + backward),
        }[case.phase]

    def conformance(self) -> Conformance:
        from attnbench.operators.linear.conformance import LinearConformance

        return LinearConformance()

    def identity(self, case: LinearCase) -> dict[str, Any]:
        """How many tokens a state has seen makes no difference to the call."""
        return {"requests": case.q_lens} if case.requests else {}

    def may_be_kept(self, case: LinearCase, was_right: bool) -> list[list[str]]:
        return [["k", "v"]]


def _bytes(case: LinearCase, moved: list[Tensor]) -> int:
    return sum(math.prod(one.shape(case)) * DTYPES[one.stored_dtype(case)].itemsize for one in moved)


OPERATORS = tuple(map(LinearAttention, ("gdn", "kda", "simple-gla")))
