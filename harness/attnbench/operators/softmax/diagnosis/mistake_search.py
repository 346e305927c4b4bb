"""Finding the one known mistake that reproduces a wrong output, if the output tells it from all the others."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from attnbench.operators.softmax.diagnosis import evidence, mistakes, serving_mistakes
from attnbench.operators.softmax.diagnosis.wrong_output import WrongOutput
from attnbench.operators.softmax.features.base import Mistake
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.tensors import LSE, OUT
from attnbench.reference.expectation import squared_norms

_SCALE_OCTAVES = 10
_SCALE_STEPS = 8
_NUDGE = 1e-5  # of the scale, for a derivative
_NEARBY_SCALE = 1.1  # the output must tell a fitted scale from one that differs by this factor
_FEWEST_VALUES = 8  # some scale or mistake fits fewer values by chance
_SAME_SURPRISE = 0.01
_VARYING_SHARE = 0.1  # of a row's squared error


class Screened(NamedTuple):
    """How well a mistake fits the rows around the worst one."""

    mistake: Mistake
    misfit: float
    worst_error: float


class FittingMistake(NamedTuple):
    """A mistake that fits the whole output about as well as the best one."""

    mistake: Mistake
    surprise: float
    fingerprint: float

    def is_the_same_as(self, other: "FittingMistake") -> bool:
        """Whether the two are descriptions of one computation."""
        return (
            self.mistake.case.scale == other.mistake.case.scale
            and abs(self.surprise - other.surprise) < _SAME_SURPRISE
            and math.isclose(self.fingerprint, other.fingerprint, rel_tol=1e-10)
        )


class MistakeSearch:
    def __init__(self, wrong: WrongOutput) -> None:
        self._wrong, self._name, self._case = wrong, wrong.first.name, wrong.case

    def fp8_scale(self) -> str | None:
        """These come before a constant factor or a different scale, which would give the same output."""
        most = evidence.most_left(self._wrong.errors[self._name])
        fitting = [one for one in self._fp8_scales if one.worst_error <= most]
        # A scale on the logits alone that leaves one key in each row cannot be told from any other fault that does.
        others = (self._wrong.expect(one.mistake) for one in fitting)
        if any(
            other.inputs["v"] is self._wrong.right.inputs["v"] and evidence.is_degenerate(other) for other in others
        ):
            return None
        return self._cause_among(fitting, math.inf)

    def other_mistake(self, surprise_to_beat: float) -> str | None:
        return self._cause_among(self._others, surprise_to_beat)

    def least_share_left(self) -> float:
        """The share of the squared error near the worst row that the closest mistake leaves. It names no cause."""
        honest = self._screen(Mistake("", self._case)).misfit
        return min(one.misfit for one in (*self._fp8_scales, *self._others)) / honest

    @functools.cached_property
    def _fp8_scales(self) -> list[Screened]:
        return [self._screen(one) for one in serving_mistakes.scale_mistakes(self._case)]

    @functools.cached_property
    def _others(self) -> list[Screened]:
        return [self._screen(one) for one in self._mistakes() if self._wrong.can_try(one)]

    def _mistakes(self) -> Iterator[Mistake]:
        arrays, case = self._wrong.right.arrays, self._case
        yield from serving_mistakes.request_mistakes(arrays, case) if case.packed else mistakes.mask_mistakes(case)
        yield from mistakes.score_mistakes(case)
        yield from self._scale_mistakes()
        if not case.needs_gradients:
            yield from mistakes.indexing_mistakes(arrays, case)

    def _screen(self, mistake: Mistake) -> Screened:
        other, got = self._wrong.near_the_worst_row(mistake)
        return Screened(mistake, self._wrong.misfit(other, got), other.error(self._name, got))

    def _cause_among(self, screened: list[Screened], surprise_to_beat: float) -> str | None:
        most = evidence.most_left(self._wrong.errors[self._name])
        scored = [(self._surprise(one.mistake), one.mistake) for one in screened if one.worst_error <= most]
        least, best = min(scored, key=lambda pair: pair[0], default=(math.inf, None))
        if not best or least + evidence.DECISIVE > surprise_to_beat or not self._reproduces(best):
            return None
        tied = [(surprise, mistake) for surprise, mistake in scored if surprise < least + evidence.DECISIVE]
        is_vague = evidence.is_too_little(self._wrong.right, self._wrong.errors[self._name])
        tied = [(surprise, replace(one, families=()) if is_vague else one) for surprise, one in tied]
        cause = _shared_cause([FittingMistake(one, surprise, self._fingerprint(one)) for surprise, one in tied])
        if cause and self._case.needs_gradients and not self._shows_in_the_result(best):
            return f"{cause} in the backward pass"
        return cause

    def _shows_in_the_result(self, mistake: Mistake) -> bool:
        """A forward pass may have the mistake too, and yet stay within its limit."""
        if (got := self._wrong.got.get(OUT.name)) is None:
            return False
        right, other = self._wrong.right, self._wrong.expect(replace(mistake, case=replace(mistake.case, phase="fwd")))
        if_right, if_mistaken = (
            evidence.surprise(right, OUT.name, got, one.values[OUT.name]) for one in (right, other)
        )
        return if_mistaken + evidence.DECISIVE < if_right

    def _surprise(self, mistake: Mistake) -> float:
        other, wrong = self._wrong.expect(mistake), self._wrong
        return evidence.surprise(other, self._name, wrong.as_seen_by(mistake, self._name), other.values[self._name])

    def _reproduces(self, mistake: Mistake) -> bool:
        wrong, other = self._wrong, self._wrong.expect(mistake)
        names = wrong.suspects
        if self._case.needs_gradients:  # those that passed are evidence too: the mistake must not have spoilt them
            names = wrong.gradients
        elif wrong.first is LSE:  # one number in each row is weak evidence, so the result may have to agree
            if wrong.is_lossy:
                return False
            if math.prod(wrong.errors[LSE.name].shape) < _FEWEST_VALUES or evidence.is_designed(wrong.right):
                names = [OUT.name, LSE.name]
        if wrong.is_lossy and mistake.case.scale != self._case.scale and self._scale_varies(mistake, other):
            return False
        known = [name for name in names if name in other.outputs and name in wrong.got]
        return all(
            wrong.is_explained(name, other, wrong.as_seen_by(mistake, name), mistake.swaps_axes) for name in known
        )

    def _scale_varies(self, mistake: Mistake, other: SoftmaxExpectation) -> bool:
        """Whether what one scale leaves is another scale in each row, as when q is normalised, and not noise."""
        want, nudged = other.values[self._name], replace(mistake.case, scale=mistake.case.scale * (1 + _NUDGE))
        left = self._wrong.got[self._name] - want
        slope = self._wrong.expect(replace(mistake, case=nudged)).values[self._name] - want
        shares = (left * slope).sum(-1) ** 2 / (squared_norms(left) * squared_norms(slope)).clip(1e-300, None)
        return float(shares.mean()) > _VARYING_SHARE + 2 / left.shape[-1]  # noise has 1 / dim along any direction

    def _fingerprint(self, mistake: Mistake) -> float:
        """A sum over the result under equal weights, which shows the keys that the real weights hide."""
        inputs = self._wrong.right.inputs
        forward = replace(mistake, case=replace(mistake.case, phase="fwd"))
        return float((self._wrong.expect(forward, inputs=inputs | {"q": inputs["q"] * 0}).values[OUT.name] ** 2).sum())

    def _scale_mistakes(self) -> Iterator[Mistake]:
        right, case, scale = self._wrong.right, self._case, self._fitted_scale()
        usual = mistakes.usual_scales(case).items()
        names = [(value, name) for name, value in usual if math.isclose(scale, value, rel_tol=0.01)]
        names = [(value, name) for value, name in names if value != case.scale]
        fitted = mistakes.scale_mistake(case, *(names or [(scale, "")])[0])
        live_rows = int((~right.empty_rows).sum())
        # A free parameter can fit a log-sum-exp, a few weights, or designed inputs, whatever the real fault is.
        free_weights = min(right.visible_pairs - live_rows, math.prod(right.values["out"].shape))
        is_weak = self._wrong.first is LSE or free_weights < _FEWEST_VALUES or evidence.is_designed(right)
        # In so few rows, a scale that differs from row to row may agree by chance.
        has_few_rows = live_rows < evidence.FEWEST_ROWS
        yield replace(fitted, case=replace(case, scale=scale), is_decoy=has_few_rows or (is_weak and not names))
        for nearby in (scale * _NEARBY_SCALE, scale / _NEARBY_SCALE):
            yield replace(mistakes.scale_mistake(case, nearby), is_decoy=True)

    def _fitted_scale(self) -> float:
        """The best power of two, refined by Gauss-Newton steps in the scale's logarithm."""
        wrong, name, xp = self._wrong, self._name, self._wrong.right.arrays.xp

        @functools.cache
        def at(scale: float) -> tuple[float, Any, Any]:
            other, got = wrong.near_the_worst_row(mistakes.scale_mistake(self._case, scale))
            return wrong.misfit(other, got), other.values[name], got

        octaves = sorted(range(-_SCALE_OCTAVES, _SCALE_OCTAVES + 1), key=abs)
        scale = min((self._case.scale * 2.0**n for n in octaves), key=lambda scale: at(scale)[0])
        for _ in range(_SCALE_STEPS):
            misfit, want, got = at(scale)
            usable = xp.isfinite(got - want)
            slope = (at(scale * math.exp(_NUDGE))[1] - want)[usable] / _NUDGE
            step = float(((got - want)[usable] * slope).sum()) / max(float((slope * slope).sum()), 1e-300)
            trials = (scale * math.exp(max(-0.5, min(0.5, step)) / shorter) for shorter in (1, 4))
            scale = next((trial for trial in trials if at(trial)[0] < misfit), scale)
            if not at(scale)[0] < 0.99 * misfit:
                break
        return scale


def _shared_cause(tied: list[FittingMistake]) -> str | None:
    """What is true whichever of these mistakes the kernel makes."""
    alike: list[list[FittingMistake]] = []
    for contender in sorted(tied, key=lambda one: one.mistake.is_decoy):  # the plainest wording comes first
        if same := next((group for group in alike if contender.is_the_same_as(group[0])), None):
            same.append(contender)
        else:
            alike.append([contender])
    if len(alike) == 1 and not (only := alike[0][0].mistake).is_decoy:
        return only.cause
    families = [[family for one in group for family in one.mistake.families] for group in alike]
    return next((family for family in families[0] if all(family in others for others in families)), None)
