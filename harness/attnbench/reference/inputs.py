"""The two input sets of a case."""

import itertools
from dataclasses import replace

from attnbench.problem.case import Case
from attnbench.problem.definitions import Tensors
from attnbench.problem.features import features_of
from attnbench.problem.tensors import LSE, inputs_of, qkv_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.attention import attend
from attnbench.reference.tiles import Part, seen_keys, tiles

_NOISE_BESIDE_EDGES = 0.5
_SAMPLED = 8  # rows, and batch elements


def random_inputs(arrays: Arrays, case: Case, seed: int) -> Tensors:
    """Each tensor as it says it is drawn, for scores whose deviation is `logit_gain`."""
    arrays.seed(2 * seed)
    return _with_rivals_raised(arrays, case, _draw(arrays, case, case.logit_gain))


def edge_inputs(arrays: Arrays, case: Case, seed: int) -> Tensors:
    """Each query lines up with its first and last visible keys, and with the hidden ones just outside them.

    Among random keys, one lost or leaked key is smaller than rounding. Here each of the four outweighs the crowd.
    """
    xp, (q, k, _) = arrays.xp, qkv_of(case)
    arrays.seed(2 * seed + 1)
    inputs = _draw(arrays, case, _NOISE_BESIDE_EDGES)
    for tile in tiles(arrays, case, Part.whole(case)):
        b, h, _, j = indices = tile.indices(arrays, case.kv_seq)
        seen = seen_keys(case, indices)
        first, last = xp.amin(xp.where(seen, j, case.kv_seq), -1), xp.amax(xp.where(seen, j, -1), -1)
        level, lead = xp.log(arrays.cast(last - first, "float32").clip(1, None)) + 1, 0.0
        for feature in features_of(case):
            level, lead = feature.edge_logits(case, level) or (level, lead)
        query = arrays.cast(inputs[q.name][tile.index(q)], "float32")
        # Each projection sets one key's logit and disturbs the others a little, so they are made twice over.
        for edge, logit in ((first - 1, level), (last + 1, level), (first, level + lead), (last, level)) * 2:
            exists = (edge >= 0) & (edge < case.kv_seq)
            key = inputs[k.name][b[..., 0], h[..., 0] // case.group, edge.clip(0, case.kv_seq - 1)]
            key = arrays.cast(key, "float32")
            step = (logit / case.scale - (query * key).sum(-1)) / (key * key).sum(-1).clip(case.head_dim / 2, None)
            query = query + key * (exists * step)[..., None]
        inputs[q.name][tile.index(q)] = arrays.held(query, case.dtype)
    return _with_rivals_raised(arrays, case, inputs)


def _draw(arrays: Arrays, case: Case, deviation: float) -> Tensors:
    inputs = {}
    for tensor in inputs_of(case):
        dtype = tensor.dtype or case.dtype
        noise = arrays.normal(tensor.shape(case), dtype)
        drawn = arrays.held(tensor.draw(arrays.cast(noise, "float32"), deviation), dtype) if tensor.draw else noise
        inputs[tensor.name] = drawn
    return inputs


def _with_rivals_raised(arrays: Arrays, case: Case, inputs: Tensors) -> Tensors:
    """Far below a row's log-sum-exp such a logit would hide among the keys, and far above it would hide them."""
    if not (rivals := [tensor for tensor in inputs_of(case) if tensor.rivals_the_keys]):
        return inputs
    others = [one for one in features_of(case) if not any(tensor.rivals_the_keys for tensor in one.tensors(case))]
    row = _longest_row(arrays, case)
    lse = attend(arrays, replace(case, phase="fwd"), inputs, row, features=others).values[LSE.name]
    level = arrays.cast(arrays.xp.where(arrays.xp.isfinite(lse), lse, 0.0), "float32")[..., None]
    return inputs | {one.name: arrays.held(inputs[one.name] + level, one.dtype or case.dtype) for one in rivals}


def _longest_row(arrays: Arrays, case: Case) -> Part:
    """In all heads. Roughly: among a few rows, from the last one back, of the first few batch elements."""
    rows = range(case.seq - 1, -1, -max(1, case.seq // _SAMPLED))
    parts = (
        Part(range(b, b + 1), range(case.kv_heads), range(row, row + 1), case.group)
        for b, row in itertools.product(range(min(case.batch, _SAMPLED)), rows)
    )
    return max(parts, key=lambda part: int(seen_keys(case, part.indices(arrays, case.kv_seq)).sum()))
