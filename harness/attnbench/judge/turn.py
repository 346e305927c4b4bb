"""One turn of timed calls: fresh inputs, which every backend gets once, and a verdict on every row of each output.

A float64 answer for all rows would take longer than the calls. So float64 judges a sample of the first backend's rows,
and the others are compared with that backend in full. The whole answer is computed if any row differs, or if no other
plugin bears the first one out.
"""

import functools
from dataclasses import dataclass, field

from attnbench.judge.answers import CaseAnswers
from attnbench.problem.case import operator_of
from attnbench.problem.definitions import Tensors
from attnbench.reference.expectation import Expectation, FullExpectation, norms
from attnbench.reference.input_set import Observation
from attnbench.runtime.messages import Caller

_SAMPLED_WORK = {"cpu": 1 << 18, "gpu": 1 << 22}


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
    def __init__(self, answers: CaseAnswers, seed: int) -> None:
        self._first, arrays = answers.first, answers.first.arrays
        most_work = _SAMPLED_WORK["cpu" if arrays.device == "cpu" else "gpu"]
        self._timed_inputs = functools.partial(operator_of(answers.case).timed_inputs, self._first, seed)
        self._sample = self._timed_inputs(most_work).expectation()
        self.inputs = self._sample.inputs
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
        # The limit of these very inputs costs as much again, so the checked inputs' limit is tried first.
        is_plainly_right = all(self.whole.error(name, x) <= self._first.limit(name) for name, x in outputs.items())
        if not (is_plainly_right or _passes(self.whole, caller, outputs)):
            self.wrong[caller.name] = outputs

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
