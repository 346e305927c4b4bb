"""With q = 0, and columns of the identity as v, a kernel's result is zero exactly where it has dropped a weight.

Under the same seed it drops the same weights on any values, so the reference can then judge it with that mask.
"""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

from attnbench.errors import WrongResult
from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.dropout_probe.randomness import IGNORED, are_alike, why_not_random
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.features.base import Feature, Pullback, ScoreTile
from attnbench.operators.softmax.features.dropout import KeptWeights
from attnbench.operators.softmax.inputs.drawing import far_below, integer_inputs, random_inputs
from attnbench.operators.softmax.inputs.sets import RECIPES, input_set
from attnbench.operators.softmax.masks.base import moved
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.sample import SampledExpectation
from attnbench.operators.softmax.reference.spot import SpotExpectation
from attnbench.operators.softmax.reference.tiles import Part
from attnbench.operators.softmax.tensors import OUT
from attnbench.problem.case import changed
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import inputs_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Expectation
from attnbench.reference.input_set import InputSet

_ONE = 256.0  # in place of 1, so that float16 holds the weight of a long row
_READABLE = 2.0**-100  # a smaller weight may underflow, and then looks dropped
_MOST_TILES, _MOST_WEIGHTS = 32, 1 << 28  # the mask of a larger case is read in a sample of its heads
_UNEVEN = 1.5


class DropoutProbe:
    """The `Observation` of a kernel with dropout. It raises `WrongResult` for a fault that the mask alone proves."""

    def __init__(self, arrays: Arrays, case: SoftmaxCase, call: Callable[[Tensors], Tensors]) -> None:
        self._arrays, self._case, self._call, self._width = arrays, case, call, max(case.kv_lens)
        self._batch, self._kv_heads, self._rows = _sample(case, min(_MOST_WEIGHTS, _MOST_TILES * arrays.tile_elements))
        self._heads = [kv_head * case.group + n for kv_head in self._kv_heads for n in range(case.group)]
        self._is_whole = (len(self._batch), len(self._heads), len(self._rows)) == (case.batch, case.heads, case.seq)
        b, h, i = map(self._places, (self._batch, self._heads, self._rows), (case.batch, case.heads, case.seq))
        kept = arrays.zeros((len(self._batch), len(self._heads), len(self._rows), self._width), "bool")
        mask = KeptWeights(kept, (b, h, i))
        for start in range(0, self._width, case.value_dim):
            columns = kept[..., start : start + case.value_dim]
            columns[...] = self._result(self._inputs(start), columns.shape[3]) != 0
        self._as_run = changed(case, _kept=mask)
        self.objection = self._examine(mask)

    def adapted(self, given: InputSet) -> InputSet:
        if self._is_whole:
            return replace(given, expect=input_set(given.name, self._arrays, self._as_run, 0).expect)
        strictness = RECIPES[given.name].strictness(self._case)
        return replace(
            given, expect=lambda inputs: SampledExpectation(self._arrays, self._as_run, inputs, strictness, self._parts)
        )

    def expect_timed(self, inputs: Tensors) -> Expectation:
        name = "file" if self._case.inputs else "random"
        if self._is_whole:
            return input_set(name, self._arrays, self._as_run, 0).expect(inputs)
        strictness = RECIPES[name].strictness(self._case)
        return SpotExpectation(self._arrays, self._as_run, inputs, strictness, random.choice(self._parts))

    @functools.cached_property
    def _parts(self) -> list[Part]:
        if self._is_whole:
            return [Part.whole(self._case)]
        pairs = product(self._batch, self._kv_heads)
        return [Part(range(b, b + 1), range(h, h + 1), self._rows, self._case.group) for b, h in pairs]

    def _examine(self, mask: KeptWeights) -> str | None:
        """Returns an objection that holds only if the kernel is otherwise right, since a lost key looks dropped too."""
        xp, case, readable = self._arrays.xp, self._case, self._readable(mask)
        # The further calls look at those columns in which most weights can be read.
        starts = range(0, self._width, case.value_dim)
        start = max(starts, key=lambda start: int(xp.count_nonzero(readable[..., start : start + case.value_dim])))
        kept, seen = (x[..., start : start + case.value_dim] for x in (mask.kept, readable))
        again = self._result(inputs := self._inputs(start), kept.shape[3])
        if xp.isfinite(again).all() and ((again != 0) != kept).any():
            raise _wrong("its dropout mask differs between two calls with the same seed")
        spans = (moved(block.queries, -self._rows.start) for block in case.mask._blocks(0))
        requests = [rows for rows in spans if rows.start >= 0]
        objection = why_not_random(self._arrays, readable & ~mask.kept, readable, case.dropout, requests)
        if objection == IGNORED and self._depends_on_the_seed():
            objection = "dropout is applied before the softmax, such as to the scores, and zeroes no weight"
        if not objection:
            reseeded = self._result(inputs | {"seed": inputs["seed"] + 1}, kept.shape[3]) != 0
            if are_alike(xp, ~kept, ~reseeded, seen, case.dropout):
                is_same = not ((kept ^ reseeded) & seen).any()
                objection = f"{'its' if is_same else 'a part of its'} dropout mask does not depend on the seed"
        if self._shows_weights(again, inputs):
            objection = objection or (self._backward_fault(mask.kept, readable) if case.needs_gradients else None)
            if objection:
                raise _wrong(objection)
        return objection

    def _depends_on_the_seed(self) -> bool:
        """Tests the seed on random inputs, because with q = 0, dropping a score changes nothing."""
        inputs = random_inputs(self._arrays, self._case, 0)
        first, again, other = (self._result(inputs | {"seed": inputs["seed"] + n}, None) for n in (0, 0, 1))
        return bool((first == again).all() and (first != other).any())

    def _shows_weights(self, result: Any, inputs: Tensors) -> bool:
        """Whether the result is the right weights but for zeros and a factor. If not, its zeros prove nothing."""
        forward, whole = changed(self._case, phase="fwd"), self._arrays.zeros(OUT.shape(self._case), "float64")
        for part in self._parts:
            whole[part.index(OUT)] = attend(self._arrays, forward, inputs, part).values[OUT.name]
        weights = self._sampled(whole)[..., : result.shape[3]]
        ratios = (result / weights)[(result != 0) & ((weights == 0) | (weights > weights.max() / 1024))]
        return bool(len(ratios)) and 0 < float(ratios.max()) <= _UNEVEN * float(ratios.min()) < math.inf

    def _backward_fault(self, kept: Any, readable: Any) -> str | None:
        """With columns of the identity as dout, dv shows the mask of the backward pass, in one head of each group."""
        arrays, case, inputs = self._arrays, self._case, self._inputs(0)
        block = max(case.mask._blocks(0), key=lambda block: (block.queries.stop > self._rows.start) * len(block.keys))
        rows = range(max(self._rows.start, block.queries.start), block.queries.stop)[-case.value_dim :]
        columns = arrays.arange(0, len(rows))
        inputs["dout"][:, :: case.group, columns + rows.start, columns] = 1
        dv = self._call(inputs)["dv"][self._batch][:, self._kv_heads, block.keys.start : block.keys.stop, : len(rows)]
        own = (
            slice(None),
            slice(None, None, case.group),
            slice(rows.start - self._rows.start, rows.stop - self._rows.start),
        )
        dropped = (readable & ~kept)[own][..., : len(block.keys)]
        used = (dv.swapaxes(2, 3) != 0)[dropped]
        if not (used.any() and arrays.xp.isfinite(dv).all()):
            return None
        fault = "no dropout" if used.all() and len(used) > 100 else "another dropout mask"
        return f"its backward pass has {fault} in dv"

    def _inputs(self, start: int) -> Tensors:
        """Column c of the result then holds the weight of key `start + c`, counted within its request."""
        arrays, case = self._arrays, self._case
        inputs = {one.name: arrays.zeros(one.shape(case), "float32") for one in inputs_of(case)}
        own = arrays.xp.hstack(
            [arrays.arange(0, length) for length in (case.kv_lens if case.packed else [case.kv_seq])]
        )
        inputs["v"] += _ONE * (own[:, None] == arrays.arange(start, start + case.value_dim))
        if case.sinks:
            inputs["sinks"] += far_below(case, 0)
        held = {one.name: arrays.held(inputs[one.name], one.real_dtype(case)) for one in inputs_of(case)}
        return held | integer_inputs(arrays, case)

    def _result(self, inputs: Tensors, columns: int | None) -> Any:
        return self._arrays.cast(self._sampled(self._call(inputs)[OUT.name])[..., :columns], "float64")

    def _sampled(self, out: Any) -> Any:
        return out[self._batch][:, self._heads, self._rows.start : self._rows.stop]

    def _readable(self, mask: KeptWeights) -> Any:
        noting = _NotingWeights(replace(mask, kept=self._arrays.xp.zeros_like(mask.kept)))
        forward, inputs = changed(self._case, phase="fwd"), self._inputs(0)
        for part in self._parts:
            attend(self._arrays, forward, inputs, part, features=[*features_of(forward), noting])
        return noting.readable.kept

    def _places(self, chosen: Any, length: int) -> Any:
        places = self._arrays.zeros((length,), "int64")
        places[self._arrays.indices(list(chosen))] = self._arrays.arange(0, len(chosen))
        return places


class _NotingWeights(Feature):
    """Marks the weights that are large enough to show in a result."""

    def __init__(self, readable: KeptWeights) -> None:
        self.readable = readable

    def change_weights(self, tile: ScoreTile, weights: Any) -> tuple[Any, Pullback]:
        (b, h, i, j), places, is_large = tile.indices, self.readable.places, weights > _READABLE
        where = places[0][b], places[1][h], places[2][i], tile.within_request(i, j)[1]
        self.readable.kept[tuple(tile.xp.broadcast_to(x, weights.shape)[is_large] for x in where)] = True
        return super().change_weights(tile, weights)


def _sample(case: SoftmaxCase, most_weights: int) -> tuple[list[int], list[int], range]:
    """Evenly spread batch elements and KV heads, at least two of each, and the last rows."""
    row = case.group * max(case.kv_lens)
    count = most_weights // (row * case.seq)
    batch = min(case.batch, max(2, count // case.kv_heads))
    kv_heads = min(case.kv_heads, max(2, count // batch))
    rows = range(case.seq)[-max(1, most_weights // (row * batch * kv_heads)) :]
    return _spread(batch, case.batch), _spread(kv_heads, case.kv_heads), rows


def _spread(count: int, length: int) -> list[int]:
    return [n * (length - 1) // max(1, count - 1) for n in range(count)]


def _wrong(cause: str) -> WrongResult:
    return WrongResult(f"{cause}: seen with q = 0 and one-hot values, where the outputs show the mask", cause)
