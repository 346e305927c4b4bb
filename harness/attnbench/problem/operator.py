"""What the harness needs from an operator. docs/reference/development.md shows how to add one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, cast

from attnbench.errors import InputError
from attnbench.problem import requests
from attnbench.problem.case import OwnCase, changed, essentials
from attnbench.problem.conformance import Conformance
from attnbench.problem.definitions import Convention, Property, Tensor, Tensors, Values
from attnbench.problem.properties import default_scale, lengths_of

if TYPE_CHECKING:
    from attnbench.problem.script import ScriptOrder
    from attnbench.reference.arrays import Arrays
    from attnbench.reference.expectation import FullExpectation
    from attnbench.reference.input_set import InputSet, Observation


class Work(NamedTuple):
    """The work of one call. It is the same for every backend."""

    flops: int
    moved_bytes: int


class Operator(ABC, Generic[OwnCase]):
    """Workers import it too, so it imports its reference only in the methods that need that."""

    name: str
    case_type: type[OwnCase]
    properties: tuple[Property, ...]  # the common ones among them, in the order of their columns
    conventions: tuple[Convention, ...] = ()

    def __init__(self) -> None:
        self.case_type._operator = self

    @abstractmethod
    def inputs(self, case: OwnCase) -> list[Tensor]:
        """Arguments are passed in this order, and gradients are returned in it."""

    @abstractmethod
    def results(self, case: OwnCase) -> list[Tensor]:
        """What the forward pass returns. The cotangent belongs to the first."""

    @abstractmethod
    def input_sets(self, arrays: Arrays, case: OwnCase, seed: int, most_work: float = math.inf) -> list[InputSet]:
        """The set that is timed comes first. Above `most_work`, such as a number of scores, it may judge a sample."""

    @abstractmethod
    def work(self, case: OwnCase, expectation: Any = None) -> Work:
        """Returns the work of one call.

        It is exact if it is given the first set's expectation. Without one, an estimate will do.
        """

    def conformance(self) -> Conformance:
        """The cases of `attnbench check`."""
        return Conformance()

    def observe(self, arrays: Arrays, case: OwnCase, call: Callable[[Tensors], Tensors]) -> Observation | None:
        """If a kernel chooses part of the answer, calls it to learn its choice. It may raise `WrongResult`."""
        return None

    def timed_inputs(self, checked: FullExpectation, seed: int, most_work: float = math.inf) -> InputSet:
        """Returns fresh inputs like the first checked set, so that no result cached from that set is of use."""
        return self.input_sets(checked.arrays, cast(OwnCase, checked.case), seed, most_work)[0]

    def make_case(self, given: Values) -> OwnCase:
        """Makes a case from valid values. Only the dtype must be given, since its default is the device's."""
        return self.case_type(**self.with_defaults(given))

    def with_defaults(self, given: Values) -> dict[str, Any]:
        values: dict[str, Any] = {}
        given = {**given, **lengths_of(given.get("requests")), "operator": self.name}
        for one in self.properties:
            is_given = one.name in given and one.matters(values)
            values[one.name] = given[one.name] if is_given else one.default_given(values)
        # People spell the default scale in many ways, such as 1 / math.sqrt(128), and round it to six digits.
        if math.isclose(values["scale"], usual := default_scale(values["head_dim"]), rel_tol=5e-6):
            values["scale"] = usual
        return values

    def identity(self, case: OwnCase) -> dict[str, Any]:
        """What stands in a case's id for the properties whose spelling does not matter."""
        return {"requests": requests.lengths(case.requests)} if case.requests else {}

    def id_needs_a_file(self, values: Values) -> bool:
        """Whether the case's id follows the content of a file, which need not be on this machine."""
        return False

    def spelling(self, name: str, value: Any, values: Values) -> Any:
        """How a row with these properties would hold an option's value. Raises InputError if it does not fit them."""
        return value

    def avoidable_array(self, values: Values) -> tuple[str, int] | None:
        """The name and the elements of a large array that plain code holds, and a fused kernel does not."""
        return None

    def flattened(self, case: OwnCase) -> OwnCase:
        """A packed case, as one sequence."""
        return changed(case, batch=1, seq=sum(case.q_lens))

    def with_other_pages(self, case: OwnCase) -> OwnCase:
        """The same case, but that its requests own other pages of the pool."""
        return case

    def features_needed(self, case: OwnCase) -> list[str]:
        needed, given = [], essentials(case)
        for one in (one for one in self.properties if one.name in given):
            if one.opt_in:
                needed.append(one.feature or one.name)
            elif given[one.name] in one.opt_in_values:
                needed.append(given[one.name])
        return needed

    def get_ready(self, case: OwnCase, device: str) -> None:
        """Called in each process that works on the case, before anything is compiled. `device` is torch's."""

    def runs_users_code(self, case: OwnCase) -> bool:
        """Whether the reference calls a function of the user's, which several threads must not do at once."""
        return False

    def require_script(self, case: OwnCase) -> None:
        """Raises InputError, which says why, unless `script_steps` can write this case."""
        raise InputError(f"there are no scripts for the operator {self.name}.")

    def script_steps(self, case: OwnCase, order: ScriptOrder) -> str:
        """Returns code for `attnbench repro` that makes the inputs, and then calls, checks and times the kernel."""
        raise NotImplementedError

    def may_be_kept(self, case: OwnCase, was_right: bool) -> list[list[str]]:
        """Groups of inputs that a faulty kernel may keep from an earlier call. `was_right` if it has passed a call."""
        return []
