"""Inputs on which a kernel is judged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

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


class Observation(Protocol):
    """What one kernel has chosen for itself, such as its dropout mask. Its right answers depend on that."""

    objection: str | None  # why the choice is wrong. It counts only if the kernel passes every input set.

    def adapted(self, given: InputSet) -> InputSet:
        """The same inputs, with this kernel's right answer."""

    def expect_timed(self, inputs: Tensors) -> Expectation:
        """This kernel's right answer for a timed call."""
