"""Attention and its gradients, tile by tile: exactly, or as plain code in the case's dtype would round it."""

import math
from dataclasses import dataclass, field
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.features.base import Feature, Pullback
from attnbench.operators.softmax.reference.selected import tiles_for
from attnbench.operators.softmax.reference.tiles import Part, Tile
from attnbench.operators.softmax.tensors import DOUT, LSE, OUT, qkv_of
from attnbench.problem.case import flattened
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.dtypes import TF32, working_dtype
from attnbench.problem.tensors import outputs_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import squared_norms

_SMALLEST_SHARE = 1e-100  # an empty row's is 0


@dataclass
class Answer:
    keys_seen: Any  # by batch element, key/value head and key: whether any query sees it
    empty_rows: Any
    values: Tensors = field(default_factory=dict)
    uncancelled: Tensors = field(default_factory=dict)  # each row's squared size, before its terms cancel
    visible_pairs: int = 0
    largest_logit: float = 0.0  # of a row's maxima, before the changes that do not widen the limit
    largest_score: float = 0.0  # after all changes
    concentration: float = 0.0  # the mean row's sum of squared weights


def attend(
    arrays: Arrays,
    case: SoftmaxCase,
    inputs: Tensors,
    part: Part | None = None,
    plain: float = 0,
    features: list[Feature] | None = None,
    largest_terms: bool = False,
) -> Answer:
    """With `plain` 1, every step is rounded to the dtype. Another factor shifts the values that it can round to.

    With `largest_terms`, the size of a row before its terms cancel is that of its largest term, and not of them all.
    """
    case = flattened(case)
    part = part or Part.whole(case)
    features = features_of(case) if features is None else features
    computation = _Computation(arrays, case, inputs, part, plain, features, largest_terms)
    for tile in tiles_for(arrays, case, part, inputs):
        computation.add(tile)
    values = computation.answer.values
    values |= {tensor.name: computation.round(values[tensor.name]) for tensor in outputs_of(case) if not tensor.dtype}
    return computation.answer


class _Computation:
    """One computation of attention. The features see it as the current tile."""

    indices: tuple[Any, Any, Any, Any]

    def __init__(
        self,
        arrays: Arrays,
        case: SoftmaxCase,
        inputs: Tensors,
        part: Part,
        plain: float,
        features: list[Feature],
        largest_terms: bool,
    ) -> None:
        self.arrays, self.xp, self.case, self.inputs = arrays, arrays.xp, case, inputs
        self.part, self.plain, self.features, self.largest_terms = part, plain, features, largest_terms
        self.q, self.k, self.v = qkv_of(case)
        self.dtype = "float32" if plain else "float64"
        # JAX rounds a Python scalar to the array's dtype, which shifts every logit the same way.
        self.scale = float(self._rounded(self.vector((case.scale,)))[0]) if plain else case.scale
        keys_seen = arrays.zeros(part.shape(self.k, case)[:3], "bool")
        self.answer = Answer(keys_seen, empty_rows=~arrays.zeros(part.shape(LSE, case), "bool"))
        for tensor in (LSE, *outputs_of(case)):
            self.answer.values[tensor.name] = arrays.zeros(shape := part.shape(tensor, case), self.dtype)
            self.answer.uncancelled[tensor.name] = arrays.zeros(shape[:3], self.dtype)

    def round(self, x: Any) -> Any:
        if not self.plain:
            return x
        return self._rounded(x) if self.plain == 1 else self._rounded(x * self.plain) / self.plain

    def _rounded(self, x: Any) -> Any:
        return self.arrays.rounded(self.arrays.cast(x, "float32"), working_dtype(self.case.dtype))

    def position(self, i: Any) -> Any:
        return self.tile.mask.position(i)

    def within_request(self, i: Any, j: Any) -> tuple[Any, Any]:
        return self.tile.mask._within_request(i, j)

    def vector(self, values: tuple[float, ...]) -> Any:
        return self.arrays.vector(values)

    def read(self, tensor: Tensor) -> Any:
        return self.arrays.cast(self.inputs[tensor.name][self.tile.index(tensor, keys=self.keys)], self.dtype)

    def add_gradient(self, tensor: Tensor, gradient: Any) -> None:
        if tensor.gradient:
            summed = tuple(n for n, axis in enumerate(tensor.axes) if not axis)
            self._add(self.answer.values, tensor.gradient, gradient.sum(summed) if summed else gradient)
            if not self.plain:
                self._add(self.answer.uncancelled, tensor.gradient, self._terms.sum((*{*summed, 3},)))

    def add(self, tile: Tile) -> None:
        xp, case = self.xp, self.case
        b, h, i, j = tile.indices(self.arrays)
        seen = tile.seen([b, h, i, j])
        pairs = int(xp.count_nonzero(seen))
        self.answer.visible_pairs += pairs * (len(tile.batch) // seen.shape[0]) * (len(tile.heads) // seen.shape[1])
        width = j.shape[3]
        keys_seen = seen.reshape(seen.shape[0], min(seen.shape[1], len(tile.kv_heads)), -1, width).any(2)
        used = _as_index(self.arrays.arange(0, width)[keys_seen.reshape(-1, width).any(0)]) if pairs else slice(1)
        self.tile, self.keys = tile, _as_index(j[0, 0, 0, used])
        self.answer.keys_seen[tile.index(self.k, self.part, self.keys)[:3]] |= keys_seen[..., used]
        seen, self.indices = seen[..., used], (b, h, i, j[..., used])
        self._repeats = None if (repeats := tile.repeats()) is None else repeats[..., used]

        q, k, v = self._by_group(self.read(self.q)), self.read(self.k), self.read(self.v)
        p, extras, pullbacks = self._probabilities(q, k, seen, all_seen=pairs == math.prod(seen.shape))
        used_p, of_weights = p, list[Pullback]()  # the weights that meet v, and the pullbacks to p
        for feature in self.features:
            changed, pullback = feature.change_weights(self, self._by_head(used_p))
            used_p, of_weights = self._by_group(changed), [pullback, *of_weights]
        out = self._product(used_p, v)
        self._add(self.answer.values, OUT, out)
        if not self.plain:
            self._add_terms(OUT, squares := used_p * used_p, _squares(v))
            self.answer.concentration += float(squares.sum()) / math.prod(self.answer.empty_rows.shape)
            del squares  # as large as the tile
        if case.needs_gradients:
            dp = self.round(self._product(self._by_group(self.read(DOUT)), v.swapaxes(2, 3)))
            for pullback in of_weights:
                dp = self._by_group(pullback(self._by_head(dp)))
            self._add_gradients(q, k, (p, used_p), dp, out, extras, pullbacks)

    def _probabilities(
        self, q: Any, k: Any, seen: Any, all_seen: bool
    ) -> tuple[Any, list[tuple[Any, Pullback]], list[Pullback]]:
        """Returns the probabilities of the keys, and of each extra logit with its pullback; then the pullbacks of the
        changes to the scores.
        """
        xp, pullbacks, noted = self.xp, [], False
        # A power of two moves no rounding, and keeps the product from overflowing where the scores do not.
        ahead = 2.0 ** math.floor(math.log2(self.scale))
        product = self.round(self._product(q * ahead, k.swapaxes(2, 3)))
        scores = self._by_head(product if ahead == self.scale else self.round(product * (self.scale / ahead)))
        del product  # as large as the tile
        for feature in self.features:
            if not (feature.widens_limit or noted or self.plain):
                maxima, noted = xp.amax(xp.where(seen, scores, -math.inf), -1), True
                largest = float(abs(xp.where(xp.isfinite(maxima), maxima, 0.0)).max())
                self.answer.largest_logit = max(self.answer.largest_logit, largest)
            scores, pullback = feature.change_scores(self, scores)
            pullbacks += [pullback] if self.case.needs_gradients else []
        if self._repeats is not None:
            scores = scores + xp.log(self.arrays.cast(self._repeats, self.dtype))
        scores = scores if all_seen else xp.where(seen, scores, -math.inf)
        top = xp.amax(scores, -1)[..., None]
        empty = self.answer.empty_rows[self.tile.index(LSE, self.part)] = top[..., 0] == -math.inf
        if not self.plain:
            largest = float(abs(xp.where(empty, 0.0, top[..., 0])).max())
            self.answer.largest_score = max(self.answer.largest_score, largest)
            self.answer.largest_logit = max(self.answer.largest_logit, 0.0 if noted else largest)

        extras = [(self.round(found[0]), found[1]) for one in self.features if (found := one.extra_logit(self))]
        for logit, _ in extras:
            top = xp.maximum(top, logit)
        top = xp.where(xp.isfinite(top), top, 0.0)
        weights, *others = (self.round(xp.exp(self.round(x - top))) for x in (scores, *(x for x, _ in extras)))
        total = sum(others, weights.sum(-1)[..., None])
        self._add(self.answer.values, LSE, top + xp.log(total))
        # It is scaled down to be rounded, since many equal weights would overflow float16.
        total = xp.where(total > 0, self.round(total / 1024) * 1024, 1.0)
        if self.plain and self.case._has_fp8_queries:  # before the division, or a long row's would all underflow
            weights = self.arrays.in_fp8(weights)
        weights /= total
        extras = [(self.round(weight / total), pullback) for weight, (_, pullback) in zip(others, extras, strict=True)]
        return self._by_group(self.round(weights)), extras, pullbacks

    def _add_gradients(
        self,
        q: Any,
        k: Any,
        weights: tuple[Any, Any],
        dp: Any,
        out: Any,
        extras: list[tuple[Any, Pullback]],
        pullbacks: list[Pullback],
    ) -> None:
        (p, used_p), (_, _, i, j) = weights, self.indices
        prefix = self.case.mask._closed_prefix()
        flows = (i < prefix) | (j >= prefix) if self.case.stop_gradient else None

        def to_keys(x: Any) -> Any:
            return (x if flows is None else self._by_group(self._by_head(x) * flows)).swapaxes(2, 3)

        dq, dk = self.q.gradient, self.k.gradient
        assert dq and dk
        dv = self.v.gradient or dk  # a latent v is part of k
        dout = self._by_group(self.read(DOUT))
        delta = (p * dp).sum(-1)[..., None]
        for weight, pullback in extras:  # a logit without a value: its dp is 0
            self._terms = weight * weight * self._by_head(delta * delta + _squares(dout * out))
            pullback(self.round(-weight * self._by_head(delta)))
        if not self.plain:
            terms = p * p
            self._add_terms(dv, to_keys(used_p * used_p if self.case.dropout else terms), _squares(dout))
            # An extra logit shrinks the result, but not the terms of dp, for whose size `dout * out` stands too.
            unshrunk = out / p.sum(-1)[..., None].clip(_SMALLEST_SHARE, None) if extras else out
            terms *= dp * dp + (delta * delta + _squares(dout * unshrunk))
            self._add_terms(dq, terms, _squares(k) * self.scale**2)
            self._add_terms(dk, to_keys(terms), _squares(q) * self.scale**2)
            self._terms = self._by_head(terms)
        ds = self._by_head(self.round(p * self.round(dp - delta)))
        for pullback in reversed(pullbacks):
            ds = pullback(ds)
        ds = self._by_group(self.round(ds * self.scale))
        self._add(self.answer.values, dq, self._product(ds, k))
        of_k, of_v = self._product(to_keys(ds), q), self._product(to_keys(used_p), dout)
        if dv is dk:
            of_k[..., : self.case.value_dim] += of_v
        else:
            self._add(self.answer.values, dv, of_v)
        self._add(self.answer.values, dk, of_k)
        self._terms = None  # as large as the tile

    def _product(self, a: Any, b: Any) -> Any:
        if self.plain and self.case.precision == "tf32":  # truncated, as Triton does it: the coarser of the two ways
            a, b = (self.arrays.with_mantissa(x, TF32.mantissa_bits, truncate=True) for x in (a, b))
        return a @ b

    def _add_terms(self, tensor: Tensor, weights: Any, sizes: Any) -> None:
        """Notes the terms of a weighted sum of vectors, given the squares of the weights and of the vectors' norms."""
        if not self.largest_terms:
            self._add(self.answer.uncancelled, tensor, weights @ sizes)
            return
        whole, index = self.answer.uncancelled[tensor.name], self.tile.index(tensor, self.part, self.keys)[:3]
        largest = self.xp.amax(weights * sizes.swapaxes(2, 3), -1)
        whole[index] = self.xp.maximum(whole[index], largest.reshape(whole[index].shape))

    def _add(self, tensors: Tensors, tensor: Tensor, piece: Any) -> None:
        whole = tensors[tensor.name]
        index = self.tile.index(tensor, self.part, self.keys)[: whole.ndim]
        whole[index] += piece.reshape(whole[index].shape)

    def _by_group(self, x: Any) -> Any:
        """The rows of a group's heads stacked, so that one product serves them all, with no copy of K or V."""
        return x.reshape(x.shape[0], len(self.tile.kv_heads), -1, x.shape[-1])

    def _by_head(self, x: Any) -> Any:
        return x.reshape(x.shape[0], len(self.tile.heads), -1, x.shape[-1])


def _as_index(ascending: Any) -> Any:
    """A slice if the indices have no gap, because a slice copies nothing."""
    first = int(ascending[0])
    return slice(first, first + len(ascending)) if int(ascending[-1]) - first < len(ascending) else ascending


def _squares(x: Any) -> Any:
    return squared_norms(x)[..., None]
