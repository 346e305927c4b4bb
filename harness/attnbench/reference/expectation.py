"""The right answer for one input set, and how far from it a kernel's outputs may lie."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from attnbench.problem.case import Case, flattened
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.tensors import outputs_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.location import describe_rows

WEAK_LIMIT = 0.1  # plain code in the case's dtype is then itself 5% off


class Judgement(NamedTuple):
    error: float
    limit: float
    row_errors: Any


class Diagnosis(NamedTuple):
    cause: str | None  # only if it reproduces the output
    place: str


class Expectation(ABC):
    """It remembers nothing of the outputs that it judges."""

    def __init__(self, arrays: Arrays, case: Case, inputs: Tensors) -> None:
        self.arrays, self.case, self.inputs = arrays, flattened(case), inputs
        self.outputs = {tensor.name: tensor for tensor in outputs_of(self.case)}

    @abstractmethod
    def judge(self, name: str, got: Any) -> Judgement:
        """The output passes if the error is within the limit."""

    @abstractmethod
    def diagnose(self, outputs: Tensors) -> Diagnosis:
        """Explains outputs that do not pass."""

    def why_not_lossy(self, outputs: Tensors, tolerance: float, mean_errors: Mapping[str, float]) -> str | None:
        """Returns None if the outputs are off by noise alone.

        `mean_errors` are the kernel's on the input sets so far.
        """
        return f"{self.case.operator} cannot tell noise from a mistake, so it admits no tolerance"

    def easier_inputs(self) -> Iterable[tuple[str, Tensors]]:
        """Other inputs with the same answer, each after the fault of a kernel that is right only on those."""
        return ()

    def with_hidden_nan(self) -> Tensors | None:
        """The inputs with NaN in whatever cannot affect the result. None if all of their memory can."""
        return None


class FullExpectation(Expectation):
    """Holds every row of the answer. A row's error is its distance from that, relative to the row's size."""

    values: Tensors  # in float64
    sizes: Tensors  # of the rows of each output that is not logarithmic

    @abstractmethod
    def limit(self, name: str) -> float:
        """The largest error that rounding can leave in a row of this output."""

    def row_errors(self, name: str, got: Any) -> Any:
        """NaN counts as infinite."""
        xp, want = self.arrays.xp, self.values[name]
        got = self.arrays.cast(got, "float64")
        if self.outputs[name].logarithmic:
            errors = xp.where(got == want, 0.0, abs(got - want))
        else:
            errors = norms(got - want) / self.sizes[name]
        return xp.where(xp.isnan(errors), math.inf, errors)

    def error(self, name: str, got: Any) -> float:
        return float(self.row_errors(name, got).max())

    def bias(self, name: str, got: Any) -> float:
        """The error along the answer itself, averaged over the rows, where most of rounding cancels."""
        if self.outputs[name].logarithmic:
            return 0.0
        want, weights = self.values[name], self.sizes[name] ** -2.0
        along = float((((self.arrays.cast(got, "float64") - want) * want).sum(-1) * weights).sum())
        shares = (want * want).sum(-1) * weights
        # Where the rows all but cancel, a tiny error would be a large factor.
        return abs(along) / max(float(shares.sum()), int((shares > 0).sum()) / 4, 1)

    def judge(self, name: str, got: Any) -> Judgement:
        errors = self.row_errors(name, got)
        return Judgement(float(errors.max()), self.limit(name), errors)

    def verdict(self, name: str, got: Any) -> tuple[float, float]:
        return self.judge(name, got)[:2]

    def diagnose(self, outputs: Tensors) -> Diagnosis:
        """Only says where the first wrong output is wrong."""
        judged = ((name, self.judge(name, got)) for name, got in outputs.items())
        name, found = next((name, one) for name, one in judged if one.error > one.limit)
        return Diagnosis(None, self.place(name, found.row_errors > found.limit, outputs[name]))

    def place(self, name: str, bad_rows: Any, got: Any) -> str:
        return describe_rows(name, bad_rows, got, self.request_lengths(self.outputs[name]) if self.case.packed else ())

    def request_lengths(self, tensor: Tensor) -> tuple[int, ...]:
        """How many of the tensor's rows each request has. Empty if its rows are not tokens."""
        return self.case.q_lens if tensor.axes[2] == "seq" else ()


def squared_norms(x: Any) -> Any:
    """Returns the rows' squared norms. NumPy's einsum is several times faster than its sum, and torch's is slower."""
    import numpy as np  # the command imports this module, and starts sooner without NumPy

    return np.einsum("...i,...i->...", x, x) if isinstance(x, np.ndarray) else (x * x).sum(-1)


def norms(x: Any) -> Any:
    return squared_norms(x) ** 0.5
