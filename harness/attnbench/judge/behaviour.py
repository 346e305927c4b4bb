"""Causes that only further calls can show, such as a cached result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from attnbench.problem.case import operator_of
from attnbench.problem.definitions import Tensors
from attnbench.reference.expectation import Expectation

_CACHED = "a cached result, the same for different inputs"


class Explanation(NamedTuple):
    cause: str | None
    spans_calls: bool = False  # whether the fault shows only over several calls


@dataclass(frozen=True)
class Behaviour:
    call: Callable[[Tensors], Tensors]
    passes: Callable[[Expectation, Tensors], bool]
    cause_of: Callable[[Expectation, Tensors], str | None]
    expect: Callable[[Tensors], Expectation]  # judges other inputs as the `other` of `explain` does

    def explain(self, failed: Expectation, other: Expectation, fitting: str | None, was_right: bool) -> Explanation:
        """Explains a failure.

        A fault that shows over several calls takes priority over `fitting`, the mistake that fits one output.
        """
        again, on_other = self.call(failed.inputs), self.call(other.inputs)
        is_zero = _is_zero(other, on_other)
        if same_bits(again, on_other) and not is_zero:
            return Explanation(_CACHED, spans_calls=True)
        if self.passes(failed, again):
            kept = self._kept_inputs(other, failed, was_right)
            return Explanation(kept or "right on some calls and wrong on others", spans_calls=True)
        for cause, inputs in failed.easier_inputs():
            if self.passes(failed, self.call(inputs)):
                return Explanation(cause)
        if not self.passes(other, on_other):
            if was_right:
                return Explanation("right only on its first calls", spans_calls=True)
            fitting = fitting or self.cause_of(other, on_other)
        if fitting or is_zero:
            return Explanation(fitting)
        kept = self._kept_inputs(other, failed, was_right)
        return Explanation(kept, spans_calls=bool(kept))

    def _kept_inputs(self, one: Expectation, other: Expectation, was_right: bool) -> str | None:
        """Names the inputs whose change alters the right answer, yet leaves the result the same, bit for bit."""
        for names in operator_of(one.case).may_be_kept(one.case, was_right):
            changed = one.inputs | {name: other.inputs[name] for name in names}
            before, after = self.call(one.inputs), self.call(changed)
            is_stale = same_bits(before, after) and not _is_zero(one, after)  # zeros come from no earlier input
            if is_stale and _answers_differ(one, self.expect(changed), after):
                return f"{'/'.join(names).upper()} kept from an earlier call"
        return None


def _answers_differ(one: Expectation, other: Expectation, outputs: Tensors) -> bool:
    """If two answers are the same, any outputs are equally far from both."""
    judged = ((one.judge(name, got), other.judge(name, got)) for name, got in outputs.items())
    return any(bool((abs(first.row_errors - second.row_errors) > first.limit).any()) for first, second in judged)


def _is_zero(expectation: Expectation, outputs: Tensors) -> bool:
    return not any(bool((x != 0).any()) for name, x in outputs.items() if not expectation.outputs[name].logarithmic)


def same_bits(these: Tensors, those: Tensors) -> bool:
    return all(bool((value == those[name]).all()) for name, value in these.items())
