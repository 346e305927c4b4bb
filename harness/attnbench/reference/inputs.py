"""The two input sets of a case."""

from attnbench.problem.case import Case
from attnbench.problem.definitions import Scores, Tensors
from attnbench.problem.features import features_of
from attnbench.problem.tensors import inputs_of, qkv_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.tiles import Part, seen_keys, tiles

_NOISE_BESIDE_EDGES = 0.5
_SAMPLED_ROWS = 8


def random_inputs(arrays: Arrays, case: Case, seed: int) -> Tensors:
    """Each tensor as it says it is drawn, for scores whose deviation is `logit_gain`."""
    arrays.seed(2 * seed)
    return _draw(arrays, case, case.logit_gain)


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
    return inputs


def _draw(arrays: Arrays, case: Case, deviation: float) -> Tensors:
    inputs, scores = {}, Scores(deviation, _longest_row(arrays, case))
    for tensor in inputs_of(case):
        dtype = tensor.dtype or case.dtype
        noise = arrays.normal(tensor.shape(case), dtype)
        drawn = arrays.held(tensor.draw(arrays.cast(noise, "float32"), scores), dtype) if tensor.draw else noise
        inputs[tensor.name] = drawn
    return inputs


def _longest_row(arrays: Arrays, case: Case) -> int:
    """Roughly: among a few rows, from the last one back."""
    rows = range(case.seq - 1, -1, -max(1, case.seq // _SAMPLED_ROWS))
    parts = (Part(range(1), range(1), range(row, row + 1), 1) for row in rows)
    return max(1, *(int(seen_keys(case, part.indices(arrays, case.kv_seq)).sum()) for part in parts))
