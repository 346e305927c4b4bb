"""Names the cause of a wrong output. A wrong cause is worse than none, so each must reproduce the whole output."""

import math
from dataclasses import replace
from typing import Any

from attnbench.operators.softmax.diagnosis import evidence
from attnbench.operators.softmax.diagnosis.mistake_search import MistakeSearch
from attnbench.operators.softmax.diagnosis.precision import lower_precision
from attnbench.operators.softmax.diagnosis.serving_mistakes import SPARE_SLOTS
from attnbench.operators.softmax.diagnosis.wrong_output import WrongOutput
from attnbench.operators.softmax.features.base import Mistake
from attnbench.operators.softmax.masks.none import NoMask
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.tensors import LSE, OUT
from attnbench.problem.definitions import Tensors
from attnbench.problem.encodings import POISON
from attnbench.reference.expectation import Diagnosis

_FEWEST_VALUES = 8  # some factor fits fewer values by chance
_SAME_FACTOR = 0.005


def diagnose(expectation: SoftmaxExpectation, outputs: Tensors) -> Diagnosis:
    """The cause, if one fits, and where the error lies."""
    wrong = WrongOutput(expectation, outputs)
    places = (expectation.place(name, wrong.bad_rows[name], outputs[name]) for name in wrong.suspects)
    return Diagnosis(Diagnoser(wrong).cause(), "; ".join(places))


class Diagnoser:
    def __init__(self, wrong: WrongOutput) -> None:
        self.wrong, self.right, self.case, self.search = wrong, wrong.right, wrong.case, MistakeSearch(wrong)
        self.arrays, self.xp, self.got = self.right.arrays, self.right.arrays.xp, wrong.got

    def cause(self) -> str | None:
        wrong, name = self.wrong, self.wrong.first.name
        only_empty_rows = wrong.first.axes[:3] == LSE.axes and (wrong.bad_rows[name] == self.right.empty_rows).all()
        if only_empty_rows and (cause := self._constant_in_empty_rows()):
            return cause
        is_finite = all(math.isfinite(float(wrong.errors[suspect].max())) for suspect in wrong.suspects)
        if not is_finite or evidence.is_degenerate(self.right):
            return None
        if only_empty_rows and (cause := self._values_in_empty_rows()):
            return cause
        # A spare slot takes all of a row's weight, so such a row says nothing about which slot it was.
        poisoned = self._poisoned_rows()
        if poisoned and poisoned == int(wrong.bad_rows[name].sum()):
            return SPARE_SLOTS
        cause = self._swapped_gradients() or self.search.fp8_scale() or self._factor_or_mistake() or self._precision()
        return cause or (SPARE_SLOTS if poisoned else None)

    def _poisoned_rows(self) -> int:
        """Counts the wrong rows of the result in which the value of a spare slot of the KV cache outweighs the rest."""
        if self.wrong.first is not OUT or not self.case.page_size:
            return 0
        shares = self.got[OUT.name] / (POISON * self.case.v_scale)
        mean = shares.mean(-1)
        is_poison = (
            (abs(mean) > 0.1) & (abs(mean) < 1.01) & (abs(shares - mean[..., None]) < abs(mean)[..., None]).all(-1)
        )
        return int((is_poison & self.wrong.bad_rows[OUT.name]).sum())

    def _constant_in_empty_rows(self) -> str | None:
        name, empty = self.wrong.first.name, self.right.empty_rows
        rows = self.got[name][empty]
        if self.xp.isnan(rows).all():
            return f"empty rows give NaN in {name}"
        if self.wrong.first is LSE and (rows == rows[0]).all():
            return f"empty rows give an lse of {float(rows[0]):.3g}, not {float(self.right.values[name][empty][0]):.3g}"
        return None

    def _values_in_empty_rows(self) -> str | None:
        case, empty = self.case, self.right.empty_rows
        if self.wrong.first is not OUT or case.packed:
            return None
        values = self.arrays.cast(self.right.inputs["v"], "float64").mean(2)
        mean = values[:, self.arrays.arange(0, case.heads) // case.group, None]
        if abs((self.got[OUT.name] - mean)[empty]).max() <= min(4 * self.right.limit(OUT.name), 0.25) * abs(mean).max():
            return "empty rows give the mean of V"
        unmasked = Mistake("", replace(case, mask=NoMask(case.seq, case.kv_seq)))
        most = evidence.most_left(self.wrong.errors[OUT.name])
        near, got = self.wrong.near_the_worst_row(unmasked)
        if float(near.row_errors(OUT.name, got).min()) > most:  # which saves a pass over all the scores
            return None
        other = self.wrong.expect(unmasked)
        worst = float(other.row_errors(OUT.name, self.got[OUT.name])[empty].max())
        return "empty rows attend to every key" if worst <= min(most, other.limit(OUT.name)) else None

    def _swapped_gradients(self) -> str | None:
        if self.wrong.suspects != ["dk", "dv"] or self.case.head_dim != self.case.value_dim:
            return None
        pairs = (("dk", "dv"), ("dv", "dk"))
        fits = all(self.wrong.is_explained(name, self.right, self.got[other]) for name, other in pairs)
        return "dk and dv swapped" if fits else None

    def _factor_or_mistake(self) -> str | None:
        """Some mistakes scale each row by nearly the same factor. They are named only if they fit clearly better."""
        factors = {name: self._factor(name) for name in self.wrong.suspects}
        fitting = {name: factor for name, factor in factors.items() if self._is_scaled(name, factor)}
        if len(fitting) < len(factors):
            return self.search.other_mistake(math.inf)
        name = self.wrong.first.name
        surprise = evidence.surprise(self.right, name, self.got[name], self._scaled_answer(name, factors[name]))
        causes = [self._named_factor(name, factor) for name, factor in factors.items()]
        return self.search.other_mistake(surprise) or ("; ".join(filter(None, causes)) if all(causes) else None)

    def _factor(self, name: str) -> float:
        finite = self.xp.isfinite(self.right.values[name])
        got, want = self.got[name][finite], self.right.values[name][finite]
        return float((got * want).sum()) / (float((want * want).sum()) or math.inf)

    def _scaled_answer(self, name: str, factor: float) -> Any:
        return self.right.values[name] * factor if factor else self.xp.zeros_like(self.got[name])

    def _is_scaled(self, name: str, factor: float) -> bool:
        if not factor:
            return not (self.got[name] != 0).any()
        return self.wrong.is_explained(name, self.right, self.got[name] / factor)

    def _named_factor(self, name: str, factor: float) -> str | None:
        tensor = self.right.outputs[name]
        if not factor:
            return f"{name} is all zeros"
        if tensor.logarithmic and math.isclose(factor, 1 / math.log(2), rel_tol=_SAME_FACTOR):
            return "the other log base: lse is in base 2, not e"
        usual = dict(tensor.usual_factors)
        if "batch" not in tensor.axes and self.case.batch > 1:
            usual["the batch is averaged, not summed"] = 1 / self.case.batch
        if self.case.dropout and not tensor.logarithmic:
            usual["dropout's 1 / (1 - P) is left out"] = 1 - self.case.dropout
        known = [text for text, value in usual.items() if math.isclose(factor, value, rel_tol=_SAME_FACTOR)]
        # A free factor fits a few values, a log-sum-exp that is merely offset, and much else on designed inputs.
        is_weak = int((self.got[name] != 0).sum()) < _FEWEST_VALUES or evidence.is_designed(self.right)
        is_plain = known or math.isclose(factor, -1, rel_tol=_SAME_FACTOR)
        if not is_plain and (is_weak or (tensor.logarithmic and not self._beats_an_offset(name, factor))):
            return None
        return f"{name} is {factor:.4g} times the right value" + (f" ({', or '.join(known)})" if known else "")

    def _beats_an_offset(self, name: str, factor: float) -> bool:
        got, want = self.got[name], self.right.values[name]
        offset = (got - want)[self.xp.isfinite(want)].mean()
        scaled, moved = (evidence.surprise(self.right, name, got, x) for x in (want * factor, want + offset))
        return scaled + evidence.DECISIVE < moved

    def _precision(self) -> str | None:
        """A lossy kernel is known to round coarsely, so that is never what is wrong with it."""
        name = self.wrong.first.name
        return None if self.wrong.is_lossy else lower_precision(self.right, self.case, name, self.got[name])
