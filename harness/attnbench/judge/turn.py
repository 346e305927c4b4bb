"""One turn of timed calls: fresh inputs, which every backend gets once, and a verdict on every row of each output.

A float64 answer for all rows would take longer than the calls. So float64 judges a sample of the first backend's rows,
and the others are compared with that backend in full. The whole answer is computed if any row differs, or if no other
plugin bears the first one out.
"""

import functools
import math
from dataclasses import dataclass, field

from attnbench.judge.answers import CaseAnswers
from attnbench.problem.case import operator_of
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import seeds_of
from attnbench.reference.expectation import WEAK_LIMIT, Expectation, FullExpectation, norms
from attnbench.reference.input_set import Observation
from attnbench.runtime.messages import Caller, TurnKind

_SAMPLED_WORK = {"cpu": 1 << 18, "gpu": 1 << 22}
_MANY_ROWS = 256


@dataclass
class _Witness:
    caller: Caller
    outputs: Tensors
    values: Tensors  # in float32
    allowed: Tensors  # how far from them each row of a right kernel may lie
    followers: list[Caller] = field(default_factory=list)  # whose outputs agreed with these

    @property
    def is_borne_out(self) -> bool:
        return any(one.plugin != self.caller.plugin and not one.is_lossy for one in self.followers)


class Turn:
    def __init__(self, answers: CaseAnswers, seed: int, kind: TurnKind = "usual") -> None:
        self._first, arrays = answers.first, answers.first.arrays
        most_work = math.inf if kind == "in full" else _SAMPLED_WORK["cpu" if arrays.device == "cpu" else "gpu"]
        self._timed_inputs = functools.partial(operator_of(answers.case).timed_inputs, self._first, seed)
        self._sample = self._timed_inputs(most_work).expectation()
        self.inputs = self._sample.inputs
        if kind == "reseeded":
            self.inputs = self.inputs | {name: self.inputs[name] + 1 + seed % 2**30 for name in seeds_of(answers.case)}
        self._result = next(iter(self._first.outputs))
        self._rows = math.prod(self._first.values[self._result].shape[:3])
        # Whether a kernel's errors here must resemble those in its check. Few rows, or a file's, can differ by far.
        self._is_like_the_check = self._rows >= _MANY_ROWS and answers.input_sets[0].name == "random"
        self._whole = self._sample if isinstance(self._sample, FullExpectation) else None
        self._witness: _Witness | None = None
        self.wrong: dict[str, Tensors] = {}  # outputs, by caller
        self.own_answers: dict[str, Expectation] = {}  # of the wrong callers that have an observation

    @property
    def whole(self) -> FullExpectation:
        if not self._whole:
            whole = self._timed_inputs().expect(self.inputs)
            assert isinstance(whole, FullExpectation)
            self._whole = whole
        return self._whole

    @property
    def rests_on_agreement(self) -> bool:
        """Whether it has finished without the whole answer, on the word of two plugins."""
        return self._witness is not None

    def judge(self, caller: Caller, outputs: Tensors, observation: Observation | None = None) -> None:
        """What it finds, which may be that an earlier caller is wrong, goes into `wrong`."""
        if observation:  # no other backend has the same answer
            if not _passes(own := observation.expect_timed(self.inputs), caller, outputs):
                self.wrong[caller.name], self.own_answers[caller.name] = outputs, own
            return
        if not self._whole:
            if witness := self._witness:
                if self._agrees(witness, caller, outputs):
                    witness.followers.append(caller)
                    return
            elif not caller.is_lossy and _passes(self._sample, caller, outputs):
                self._witness = self._as_witness(caller, outputs)
                return
        self._judge_in_full(caller, outputs)
        self._settle_witness()

    def finish(self) -> None:
        if self._witness and not self._witness.is_borne_out:
            self._settle_witness()

    def _settle_witness(self) -> None:
        if witness := self._witness:
            self._witness = None
            for caller in (witness.caller, *witness.followers):
                self._judge_in_full(caller, witness.outputs)

    def _judge_in_full(self, caller: Caller, outputs: Tensors) -> None:
        if not (self._is_within_limits(caller, outputs) or self._is_tolerated(caller, outputs)):
            self.wrong[caller.name] = outputs

    def _is_within_limits(self, caller: Caller, outputs: Tensors) -> bool:
        # The limit of these very inputs costs as much again, so the checked inputs' limit is tried first.
        is_plainly_right = all(self.whole.error(name, x) <= self._first.limit(name) for name, x in outputs.items())
        return (is_plainly_right or _passes(self.whole, caller, outputs)) and self._keeps_its_mean(caller, outputs)

    def _keeps_its_mean(self, caller: Caller, outputs: Tensors) -> bool:
        """A wide limit on the worst row admits even zeros, so the mean row must stay near what it was in the check."""
        most = WEAK_LIMIT + 2 * caller.mean_error + 2 / math.sqrt(self._rows)
        if not (self._is_like_the_check and caller.slack * self._first.limit(self._result) > most):
            return True
        return float(self.whole.row_errors(self._result, outputs[self._result]).clip(None, 1).mean()) <= most

    def _is_tolerated(self, caller: Caller, outputs: Tensors) -> bool:
        """Where its checked error is a poor guide, a lossy kernel passes as it would in a check on these inputs."""
        if self._is_like_the_check or not (caller.is_lossy and caller.tolerance):
            return False
        return not self.whole.why_not_lossy(outputs, caller.tolerance, {})

    def _as_witness(self, caller: Caller, outputs: Tensors) -> _Witness:
        """A row's size before its terms cancel is about what it was on the checked inputs."""
        first, arrays = self._first, self._first.arrays
        values = {name: arrays.cast(x, "float32") for name, x in outputs.items()}
        allowed = {
            name: first.limit(name)
            * (1 if tensor.logarithmic else arrays.xp.maximum(norms(values[name]), first.sizes[name]))
            for name, tensor in first.outputs.items()
        }
        return _Witness(caller, outputs, values, allowed)

    def _agrees(self, witness: _Witness, caller: Caller, outputs: Tensors) -> bool:
        xp = self._first.arrays.xp
        for name, got in outputs.items():
            theirs = witness.values[name]
            if self._first.outputs[name].logarithmic:
                distances = xp.where(got == theirs, 0.0, abs(got - theirs))
            else:
                distances = norms(theirs - got)
            if not (distances <= witness.allowed[name] * (caller.slack / 2)).all():
                return False
        return True


def _passes(expectation: Expectation, caller: Caller, outputs: Tensors) -> bool:
    judged = (expectation.judge(name, got) for name, got in outputs.items())
    return all(one.error <= caller.slack * one.limit for one in judged)
