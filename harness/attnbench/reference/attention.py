"""Attention and its gradients, tile by tile: exactly, or as plain code in the case's dtype would round it."""

import math
from dataclasses import dataclass, field
from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.dtypes import TF32
from attnbench.problem.tensors import bhsd_shape, output_names
from attnbench.reference.arrays import Arrays
from attnbench.reference.tiles import Part, seen_keys, tiles

Tensors = dict[str, Any]


@dataclass
class Answer:
    values: Tensors
    keys_seen: Any  # by batch element, key/value head and key: whether any query sees it
    uncancelled: Tensors = field(default_factory=dict)  # each row's squared size, before its terms cancel
    visible_pairs: int = 0
    largest_logit: float = 0.0


def attend(arrays: Arrays, case: Case, inputs: Tensors, part: Part | None = None, plain: bool = False) -> Answer:
    part = part or Part.whole(case)
    computation = _Computation(arrays, case, inputs, part, plain)
    for tile in tiles(arrays, case, part):
        computation.add(tile)
    if plain:
        values = computation.answer.values
        values |= {name: computation.round(values[name]) for name in values if name != "lse"}
    return computation.answer


class _Computation:
    def __init__(self, arrays: Arrays, case: Case, inputs: Tensors, part: Part, plain: bool) -> None:
        self.arrays, self.case, self.inputs, self.part, self.plain = arrays, case, inputs, part, plain
        self.dtype = "float32" if plain else "float64"
        # JAX rounds a Python scalar to the array's dtype, which shifts every logit the same way.
        self.scale = float(self.round(arrays.cast(arrays.vector((case.scale,)), self.dtype))[0])
        self.answer = Answer({}, arrays.zeros((len(part.batch), len(part.kv_heads), case.kv_seq), "bool"))
        for name in {*output_names(case), "lse"}:  # an lse of -inf also tells which rows are empty
            extent = tuple(map(len, part.extent(name)))
            shape = extent + bhsd_shape(case, name)[len(extent) :]
            self.answer.values[name] = arrays.zeros(shape, self.dtype)
            self.answer.uncancelled[name] = arrays.zeros(shape[:3], self.dtype)
        self.answer.values["lse"] -= math.inf

    def round(self, x: Any) -> Any:
        return self.arrays.rounded(x, self.case.dtype) if self.plain else x

    def product(self, a: Any, b: Any) -> Any:
        if self.plain and self.case.precision == "tf32":  # truncated, as Triton does it: the coarser of the two ways
            a, b = (self.arrays.with_mantissa(x, TF32.mantissa_bits, truncate=True) for x in (a, b))
        return a @ b

    def add(self, tile: Part) -> None:
        xp, case = self.arrays.xp, self.case
        b, h, i, j = tile.indices(self.arrays, case.kv_seq)
        seen = seen_keys(case, [b, h, i, j])
        if not (pairs := int(xp.count_nonzero(seen))):
            return
        self.answer.visible_pairs += pairs * (len(tile.batch) // seen.shape[0]) * (len(tile.heads) // seen.shape[1])
        keys_seen = seen.reshape(seen.shape[0], min(seen.shape[1], len(tile.kv_heads)), -1, case.kv_seq).any(2)
        self.answer.keys_seen[tile.index("k", self.part)] |= keys_seen
        used = j.reshape(-1)[keys_seen.reshape(-1, case.kv_seq).any(0)]
        self.tile, self.keys = tile, slice(int(used[0]), int(used[-1]) + 1)
        seen, j = seen[..., self.keys], j[..., self.keys]

        q, k, v = (self._read(name) for name in "qkv")
        scores = self.round(self.round(self.product(q, k.swapaxes(2, 3))) * self.scale)
        squashed = None
        if case.softcap:
            squashed = self.round(xp.tanh(self.round(scores / case.softcap)))
            scores = self.round(squashed * case.softcap)
        scores = self._by_head(scores)
        if case.alibi:
            # The bias can be huge on rows that it leaves unharmed, so the size of the logits is taken without it.
            self._note_logits(xp.amax(xp.where(seen, scores, 0.0), -1))
            bias = self.arrays.vector(case.alibi_slopes)[h] * abs(case.mask.position(i) - j)
            scores = self.round(scores - self.round(self.arrays.cast(bias, self.dtype)))
        p = self._softmax(scores if pairs == math.prod(seen.shape) else xp.where(seen, scores, -math.inf))
        del scores
        out = self.product(p, v)
        self._put(self.answer.values, "out", out)
        if not self.plain:
            self._put(self.answer.uncancelled, "out", (p * p) @ _squares(v))
        if case.needs_gradients:
            prefix = case.mask._closed_prefix()
            flows = (i < prefix) | (j >= prefix) if case.stop_gradient else None
            self._add_gradients(q, k, v, p, out, squashed, flows)

    def _note_logits(self, row_maxima: Any) -> None:
        self.answer.largest_logit = max(self.answer.largest_logit, float(abs(row_maxima).max()))

    def _softmax(self, scores: Any) -> Any:
        xp = self.arrays.xp
        top = xp.amax(scores, -1)
        top = xp.where(xp.isfinite(top), top, 0.0)
        if not self.case.alibi:
            self._note_logits(top)
        weights = self.round(xp.exp(self.round(scores - top[..., None])))
        total = weights.sum(-1)
        self._put(self.answer.values, "lse", top + xp.log(total))
        weights /= xp.where(total > 0, self.round(total), 1.0)[..., None]
        return self._by_group(self.round(weights))

    def _add_gradients(self, q: Any, k: Any, v: Any, p: Any, out: Any, squashed: Any, flows: Any) -> None:
        def to_keys(x: Any) -> Any:
            return (x if flows is None else self._by_group(self._by_head(x) * flows)).swapaxes(2, 3)

        scale, dout = self.scale, self._read("dout")
        dp = self.round(self.product(dout, v.swapaxes(2, 3)))
        delta = (p * dp).sum(-1)[..., None]
        ds = self.round(p * (dp - delta))
        if squashed is not None:
            ds = self.round(ds * (1 - squashed * squashed))
        ds = self.round(ds * scale)
        self._put(self.answer.values, "dq", self.product(ds, k))
        self._put(self.answer.values, "dk", self.product(to_keys(ds), q))
        self._put(self.answer.values, "dv", self.product(to_keys(p), dout))
        if not self.plain:
            weight = p * p
            self._put(self.answer.uncancelled, "dv", to_keys(weight) @ _squares(dout))
            weight *= (dp * dp + (delta * delta + _squares(dout * out))) * scale**2
            self._put(self.answer.uncancelled, "dq", weight @ _squares(k))
            self._put(self.answer.uncancelled, "dk", to_keys(weight) @ _squares(q))

    def _read(self, name: str) -> Any:
        piece = self.inputs[name][self.tile.index(name)]
        return self.arrays.cast(piece[:, :, self.keys] if name in "kv" else self._by_group(piece), self.dtype)

    def _put(self, tensors: Tensors, name: str, piece: Any) -> None:
        target = tensors[name][self.tile.index(name, self.part)]
        if name in ("dk", "dv"):
            target = target[:, :, self.keys]
            target += piece.reshape(target.shape)
        else:
            target[...] = piece.reshape(target.shape)

    def _by_group(self, x: Any) -> Any:
        """The rows of a group's heads stacked, so that one product serves them all, with no copy of K or V."""
        return x.reshape(x.shape[0], len(self.tile.kv_heads), -1, x.shape[-1])

    def _by_head(self, x: Any) -> Any:
        return x.reshape(x.shape[0], len(self.tile.heads), -1, x.shape[-1])


def _squares(x: Any) -> Any:
    return (x * x).sum(-1)[..., None]
