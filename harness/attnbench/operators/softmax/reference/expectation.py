"""The answer for one input set, and the limit on each row's error. docs/reference/method.md derives the limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features.base import Feature
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.selected import take_in_rows
from attnbench.operators.softmax.reference.tiles import Part
from attnbench.operators.softmax.shared_prefix import seen_by_any_request
from attnbench.operators.softmax.tensors import OUT
from attnbench.problem.case import flattened
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.dtypes import DTYPES, FP8, TF32, working_dtype
from attnbench.problem.tensors import results_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import WEAK_LIMIT, FullExpectation, Judgement, norms

_WIDEST_MEAN = 0.5
_EPSILONS = 3.0
_PLAIN_MULTIPLE = 2.0
_GROSS = 0.125
_GROSS_GRADIENT = 0.5  # with free weights, the error of a row's delta adds up over its keys
_NEGLIGIBLE = 1e-4  # rows this far below the tensor's typical row are judged against that size
_SINGLE = DTYPES["float32"].epsilon
_MOST_TRIALS = 6
_TRIAL_SCORES = 1 << 17  # plain attention is repeated until it has rounded about this many


@dataclass(frozen=True)
class Strictness:
    slack: float = 1.0
    judges_bias: bool = False
    logits_are_tied: bool = False  # a row's largest are equal, and the rest far below, so rounding moves no weight
    logits_are_large: bool = False  # and not tied, so that how q is rounded decides the weights
    ties_follow: bool = False  # the same case is also judged with its logits tied
    is_gross: bool = False  # the faults sought are as large as the result, so the limit has a wide floor
    terms_cancel: bool = False  # a row is judged against its largest term, of which its sum leaves only a few
    weights_are_free: bool = False  # rounding may decide the weights, which changes the gradients but not the result


class _Plain(NamedTuple):
    """How far plain attention is off."""

    worst: float
    mean: float
    bias: float


class SoftmaxExpectation(FullExpectation):
    case: SoftmaxCase
    _plain_errors: dict[str, _Plain] | None = None

    def __init__(
        self,
        arrays: Arrays,
        case: SoftmaxCase,
        inputs: Tensors,
        strictness: Strictness = Strictness(),
        features: list[Feature] | None = None,
        part: Part | None = None,
    ) -> None:
        super().__init__(arrays, case := flattened(case), inputs)
        self.strictness = strictness
        self._features, self._part = features, part
        self.format = TF32 if case.precision == "tf32" else DTYPES[working_dtype(case.dtype)]
        singles = [block.single for block in case.mask._blocks(0)]
        self._longest = {"seq": max(one.seq for one in singles), "kv_seq": max(one.kv_seq for one in singles)}
        answer = attend(arrays, case, inputs, part, features=features, largest_terms=strictness.terms_cancel)
        self.uncancelled = answer.uncancelled
        self.values, self.visible_pairs, self.keys_seen = answer.values, answer.visible_pairs, answer.keys_seen
        self.empty_rows, self._concentration = answer.empty_rows, answer.concentration
        self._largest_logit, self._largest_score = answer.largest_logit, answer.largest_score
        self.sizes = {name: self._row_sizes(tensor, answer.uncancelled[name]) for name, tensor in self.outputs.items()}

    def judge(self, name: str, got: Any) -> Judgement:
        """The worst row's error and its limit, unless that passes and the mean row or the bias does not."""
        errors = self.row_errors(name, got)
        if self.strictness.is_gross and (worst := float(errors.max())) <= (least := self._least_limit(name)) / 2:
            return Judgement(worst, least, errors)  # as most are, which saves computing plain attention
        limit = self.limit(name)
        if (worst := float(errors.max())) <= limit and self._averages_out(name):
            if limit > WEAK_LIMIT and (mean := self._mean(errors)) > (mean_limit := self._mean_limit(name)):
                return Judgement(mean, mean_limit, errors)
            bias_limit = self.bias_limit(name) if self.strictness.judges_bias else math.inf
            if worst > bias_limit and (bias := self.bias(name, got)) > bias_limit:
                return Judgement(bias, bias_limit, errors)
        return Judgement(worst, limit, errors)

    def request_lengths(self, tensor: Tensor) -> tuple[int, ...]:
        return self.case.kv_lens if tensor.axes[2] == "kv_seq" else super().request_lengths(tensor)

    def with_hidden_nan(self) -> Tensors | None:
        if not self.case.page_size and self.keys_seen.all():
            return None
        seen = seen_by_any_request(self.case, self.keys_seen)[..., None]
        return self.inputs | {name: self.arrays.xp.where(seen, self.inputs[name], math.nan) for name in "kv"}

    def easier_inputs(self) -> Iterator[tuple[str, Tensors]]:
        if self.case.top_k:
            indices = self.inputs["indices"]
            ordered = take_in_rows(
                self.arrays, indices, (indices % (self.case.kv_seq + 1)).argsort(-1)
            )  # -1 stays last
            yield "it assumes that the indices are sorted", self.inputs | {"indices": ordered}

    def limit(self, name: str) -> float:
        plain = _PLAIN_MULTIPLE * self.strictness.slack * self._plain[name].worst
        return max(self._least_limit(name), plain if math.isfinite(plain) else 0)

    def _least_limit(self, name: str) -> float:
        slack, tensor = self.strictness.slack, self.outputs[name]
        # A rounded logit moves its weight in proportion to its size. With few rows, plain attention may be lucky.
        is_free = self.strictness.weights_are_free and tensor not in results_of(self.case)
        logit = 0 if self.strictness.logits_are_tied and not (tensor.logarithmic or is_free) else self._largest_logit
        rounding = self.format.epsilon * max(_EPSILONS * slack, logit - 2)
        if is_free or (self.strictness.logits_are_large and not tensor.logarithmic):
            # That error multiplies the weight, so it can raise a negligible row to a typical size.
            rounding = max(rounding, math.expm1(min(rounding, -math.log(_NEGLIGIBLE))))
        if self.case._has_fp8_queries:  # each weight is rounded to it, and a few weights may decide a row
            rounding = max(rounding, DTYPES[FP8].epsilon / 2 * slack)
        if self.strictness.is_gross and not tensor.logarithmic:
            rounding = max(rounding, _GROSS_GRADIENT if is_free else _GROSS)
        return rounding + self._single_error(tensor)

    def bias_limit(self, name: str) -> float:
        """Two roundings that every row may share, what rounded logits leave in a few rows, and plain attention's."""
        rows = min(math.prod(self.empty_rows.shape), math.prod(self.values[name].shape[:3]))
        scatter = self.format.epsilon * max(2, self._largest_logit) * math.sqrt(self._concentration / rows)
        plain = _PLAIN_MULTIPLE * self._plain[name].bias
        shared = DTYPES["bfloat16"].epsilon + self._single_error(self.outputs[name])
        return shared + scatter + plain if math.isfinite(plain) else math.inf

    def _averages_out(self, name: str) -> bool:
        """Returns whether rounding errors average out.

        They do not in a log-sum-exp, whose error is that of a logit, nor where one rounding of a shift biases every
        row.
        """
        is_swamped = self.strictness.ties_follow and self.format.epsilon * abs(self.case.logit_shift) >= 1
        return not (self.outputs[name].logarithmic or is_swamped or self.strictness.is_gross)

    def _mean_limit(self, name: str) -> float:
        limit = max(WEAK_LIMIT, 3 * self._plain[name].mean)
        # Under a shift, rounding the logits can leave nothing of a right result. The tied inputs judge it there.
        return limit if self.case.logit_shift else min(_WIDEST_MEAN, limit)

    def _single_error(self, tensor: Tensor) -> float:
        """Every dtype holds its scores in float32, and sums in it. Uncapped, the sums would let float16 pass as it."""
        terms = max(
            self._terms(tensor), self._longest["kv_seq"] if "seq" in tensor.axes else 0
        )  # a softmax is a sum too
        sums = terms if self.strictness.terms_cancel else min(64 + terms / 8, 1536)  # partial sums outweigh the result
        return _SINGLE * (sums + 2 * self._largest_score)

    @property
    def _plain(self) -> dict[str, _Plain]:
        """No `cached_property`, since in Python 3.11 that lets only one thread at a time compute it, for any object."""
        self._plain_errors = self._plain_errors or self._measure_plain()
        return self._plain_errors

    def _measure_plain(self) -> dict[str, _Plain]:
        """Returns the worst errors of plain attention in the case's dtype."""
        found: dict[str, list[_Plain]] = {name: [] for name in self.outputs}
        for inputs, grid in self._trials():
            values = attend(self.arrays, self.case, inputs, self._part, grid, self._features).values
            for name, results in found.items():
                errors = self.row_errors(name, values[name])
                bias = self.bias(name, values[name]) if self.strictness.judges_bias else 0.0
                results.append(_Plain(float(errors.max()), self._mean(errors), bias))
        return {name: _Plain(*map(max, zip(*results, strict=True))) for name, results in found.items()}

    def _trials(self) -> Iterator[tuple[Tensors, float]]:
        """Inputs, and a grid to round to. One small case is a poor sample of rounding, so it gets several grids."""
        yield self.inputs, 1
        if self.case.dtype == "float32" or self.strictness.is_gross:
            return
        for trial in range(1, min(_MOST_TRIALS, _TRIAL_SCORES // max(1, self.visible_pairs))):
            yield self.inputs, 2 ** (-trial / _MOST_TRIALS)
        # Many kernels scale q first. That matters for large logits, and where it moves a score past a kink in a mod.
        if self.strictness.logits_are_large or (self.case.score_mod and self.case.needs_gradients):
            q = self.arrays.cast(self.inputs["q"], "float32")
            error = q * self.arrays.vector(tuple(self.format.epsilon * (n % 2 - 0.5) for n in range(q.shape[-1])))
            yield from ((self.inputs | {"q": q + sign * error}, 1) for sign in (1, -1))

    @staticmethod
    def _mean(errors: Any) -> float:
        """Returns the mean over the rows that have any error, since hidden keys' rows are exact and would dilute it."""
        return float(errors.clip(None, 1).sum()) / max(1, int((errors > 0).sum()))

    def _terms(self, tensor: Tensor) -> int:
        """How many scores go into one element."""
        case = self.case
        sizes = {"batch": case.batch, "heads": case.heads, **self._longest}
        own = math.prod((sizes | {"kv_heads": case.kv_heads}).get(str(axis), 1) for axis in tensor.axes)
        return math.prod(sizes.values()) // own

    def _row_sizes(self, tensor: Tensor, uncancelled: Any) -> Any:
        if tensor.logarithmic:
            return None
        value = self.values[tensor.name]
        sizes = self.arrays.xp.maximum(norms(value), uncancelled**0.5)
        # Gradients are sums of normalised weights, and each of those may underflow.
        terms: float = 1 if tensor is OUT else self._terms(tensor)
        if self.strictness.terms_cancel:  # equal weights underflow alike, so only the result's last step counts
            terms = (4 * self.format.epsilon / _GROSS) ** 2
        underflow = self.format.smallest_normal * math.sqrt(value.shape[-1] * terms)
        return sizes + (underflow + _NEGLIGIBLE * float((sizes * sizes).mean()) ** 0.5)
