"""The check of one kernel on one case: call it on every input set, and say what is wrong with it."""

import contextlib
import math
import traceback
from collections.abc import Iterator, Sequence
from typing import Protocol

from attnbench.errors import WrongResult
from attnbench.judge.behaviour import Behaviour, Explanation, same_bits
from attnbench.problem.case import operator_of
from attnbench.problem.definitions import Tensors
from attnbench.problem.encodings import POISON
from attnbench.reference.expectation import Diagnosis, Expectation
from attnbench.reference.input_set import InputSet, Observation
from attnbench.runtime.messages import FailingCall, Verdict


class CallFailed(Exception):
    """The kernel gave no outputs. Whoever called it knows why."""


class Subject(Protocol):
    """The kernel under test, in this process or in another."""

    def call(self, inputs: Tensors, poison: float = POISON) -> Tensors:
        """Calls the kernel and returns its outputs.

        `poison` fills the memory around the inputs, which it must not read.
        """

    def outputs_again(self) -> Tensors:
        """The last call's outputs, read once more. They differ if something was still writing them."""


def verdict_on(expectation: Expectation, outputs: Tensors) -> Verdict:
    found = {name: expectation.judge(name, got) for name, got in outputs.items()}
    worst, result = max(found.values(), key=lambda one: one.error / one.limit), next(iter(found.values()))
    return Verdict(
        error=worst.error,
        error_limit=worst.limit,
        mean_error=float(result.row_errors.mean()),
    )


class Check:
    """Checks one kernel on one case. The findings stay in its attributes, even when `run` raises."""

    def __init__(self, input_sets: Sequence[InputSet], subject: Subject, tolerance: float | None = None) -> None:
        self._input_sets, self._subject, self._tolerance = input_sets, subject, tolerance
        self.first = input_sets[0].expectation()
        self._mean_errors: dict[str, float] = {}
        self.verdicts: list[Verdict] = []
        self.is_approximate = False
        self.repeatable: bool | None = None
        self.observation: Observation | None = None
        self.failing_call: FailingCall | None = None

    def adapt_to(self, observation: Observation | None) -> None:
        if observation:
            self.observation, self._input_sets = observation, [observation.adapted(one) for one in self._input_sets]
            self.first = self._input_sets[0].expectation()

    def run(self, repeats: bool = True) -> Tensors:
        """Returns the outputs on the first input set, or raises WrongResult. `repeats` runs that set again last."""
        case = self.first.case
        self.adapt_to(operator_of(case).observe(self.first.arrays, case, self._subject.call))
        first, *later = self._input_sets
        outputs = self._require_right(first, self.first, "")
        for input_set in later:
            self._require_right(input_set, input_set.expectation(), input_set.phrase)
        if repeats:
            again = self._require_right(first, self.first, "its second call on the same inputs")
            self.repeatable = same_bits(outputs, again)
        if self.observation and (objection := self.observation.objection):
            raise WrongResult(objection, objection)
        return outputs

    def ignores_hidden_nan(self) -> bool | None:
        """It is only reported: most kernels multiply a hidden value by zero, and no contract forbids that."""
        if (inputs := self.first.with_hidden_nan()) is None:
            return None
        with contextlib.suppress(CallFailed):
            return verdict_on(self.first, self._subject.call(inputs, math.nan)).passes
        return False

    def _require_right(self, input_set: InputSet, expectation: Expectation, when: str) -> Tensors:
        outputs = self._subject.call(expectation.inputs)
        self.verdicts.append(verdict := verdict_on(expectation, outputs))
        is_new = input_set.name not in self._mean_errors
        self._mean_errors.setdefault(input_set.name, verdict.mean_error)
        if verdict.passes:
            return outputs
        if self._tolerance:
            most = self._tolerance if expectation is self.first else math.inf
            for name, failed in _failures(expectation, outputs):
                output = {name: outputs[name]}
                if objection := expectation.why_not_lossy(output, most, self._mean_errors):
                    # Further calls would show nothing more, since no call of a lossy kernel passes the exact limit.
                    raise _wrong(_diagnosis(expectation, output)._replace(cause=objection), failed, when)
            self.is_approximate = True
            return outputs
        with contextlib.suppress(CallFailed):
            if verdict_on(expectation, self._subject.outputs_again()).passes:
                cause = "its work is still running when it returns; wait for its threads"
                found = _diagnosis(expectation, outputs)._replace(cause=cause)
                raise _wrong(found, _described_verdict(expectation, outputs), when)
        error, spans_calls = self._explained(outputs, when, expectation)
        if is_new and not spans_calls:
            self.failing_call = FailingCall(input_set.name, [name for name, _ in _failures(expectation, outputs)])
        raise error

    def why_wrong(self, outputs: Tensors, when: str, expectation: Expectation | None = None) -> WrongResult:
        """Explains outputs that do not pass, by default on the first input set.

        `when` is empty for a kernel's first call.
        """
        return self._explained(outputs, when, expectation or self.first)[0]

    def _explained(self, outputs: Tensors, when: str, expectation: Expectation) -> tuple[WrongResult, bool]:
        """Also returns whether the fault shows only over several calls."""
        verdict, found = _described_verdict(expectation, outputs), _diagnosis(expectation, outputs)
        explanation = Explanation(found.cause)
        if len(self._input_sets) > 1:
            # Its outputs on random values tell the most, so the other set is the first or the one after it.
            other_set = self._input_sets[1 if expectation is self.first else 0]
            other = other_set.expectation() if expectation is self.first else self.first
            behaviour = Behaviour(
                self._subject.call,
                passes=lambda one, got: verdict_on(one, got).passes,
                cause_of=lambda one, got: _diagnosis(one, got).cause,
                expect=other_set.expect,
            )
            with contextlib.suppress(CallFailed):  # the verdict stands without further evidence
                explanation = behaviour.explain(expectation, other, found.cause, was_right=bool(when))
        return _wrong(found._replace(cause=explanation.cause), verdict, when), explanation.spans_calls


def _failures(expectation: Expectation, outputs: Tensors) -> Iterator[tuple[str, Verdict]]:
    """Yields the name of each output that does not pass, with its own verdict."""
    for name, got in outputs.items():
        if not (verdict := verdict_on(expectation, {name: got})).passes:
            yield name, verdict


def _described_verdict(expectation: Expectation, outputs: Tensors) -> Verdict:
    """A diagnosis describes the first wrong output, so the reason must quote the error of that one."""
    return next((verdict for _, verdict in _failures(expectation, outputs)), None) or verdict_on(expectation, outputs)


def _diagnosis(expectation: Expectation, outputs: Tensors) -> Diagnosis:
    try:
        return expectation.diagnose(outputs)
    except Exception:  # as when it runs out of memory. The verdict stands without an explanation.
        traceback.print_exc()
        return Diagnosis(None, "the output differs from the reference")


def _wrong(found: Diagnosis, verdict: Verdict, when: str) -> WrongResult:
    size = f"row error {verdict.error:.2g}, limit {verdict.error_limit:.2g}{when and ', on '}{when}"
    return WrongResult(f"{found.cause + ': ' if found.cause else ''}{found.place}; {size}", found.cause)
