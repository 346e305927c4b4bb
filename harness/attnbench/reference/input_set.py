"""Inputs on which a kernel is judged."""

from collections.abc import Callable
from dataclasses import dataclass

from attnbench.problem.definitions import Tensors
from attnbench.reference.expectation import Expectation


@dataclass(frozen=True)
class InputSet:
    name: str
    phrase: str  # for the reason of a row that fails on it
    draw: Callable[[], Tensors]
    expect: Callable[[Tensors], Expectation]

    def expectation(self) -> Expectation:
        return self.expect(self.draw())
