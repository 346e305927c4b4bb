"""The tensors of a case, as its operator lists them."""

from attnbench.problem.case import Case, operator_of
from attnbench.problem.definitions import Tensor


def inputs_of(case: Case) -> list[Tensor]:
    return operator_of(case).inputs(case)


def arguments_of(case: Case) -> list[Tensor]:
    """What a plugin gets by position."""
    return [tensor for tensor in inputs_of(case) if tensor.passed_as == "argument"]


def keywords_of(case: Case) -> list[Tensor]:
    return [tensor for tensor in inputs_of(case) if tensor.passed_as == "keyword"]


def seeds_of(case: Case) -> list[str]:
    """The names of the inputs that seed a kernel's random numbers."""
    return [tensor.name for tensor in inputs_of(case) if tensor.passed_as == "seed"]


def results_of(case: Case) -> list[Tensor]:
    """What the forward pass returns."""
    return operator_of(case).results(case)


def gradients_of(case: Case) -> list[Tensor]:
    """What the backward pass returns, in its order."""
    return [tensor.gradient for tensor in inputs_of(case) if tensor.gradient and case.needs_gradients]


def outputs_of(case: Case) -> list[Tensor]:
    return results_of(case) + gradients_of(case)
