"""The two input sets of a case."""

from attnbench.problem.case import Case, default_scale
from attnbench.problem.tensors import bhsd_shape, input_names
from attnbench.reference.arrays import Arrays
from attnbench.reference.attention import Tensors
from attnbench.reference.tiles import Part, seen_keys, tiles

_NOISE_BESIDE_EDGES = 0.5
_HIGHEST_LOGIT = 50


def random_inputs(arrays: Arrays, case: Case, seed: int) -> Tensors:
    """Unit normal, but for q, which is sized so that the logits' deviation is `logit_gain` at any scale."""
    arrays.seed(2 * seed)
    return _draw(arrays, case, case.logit_gain)


def edge_inputs(arrays: Arrays, case: Case, seed: int) -> Tensors:
    """Each query lines up with its first and last visible keys, and with the hidden ones just outside them.

    Among random keys, one lost or leaked key is smaller than rounding. Here each of the four outweighs the crowd.
    """
    xp = arrays.xp
    arrays.seed(2 * seed + 1)
    inputs = _draw(arrays, case, _NOISE_BESIDE_EDGES)
    for tile in tiles(arrays, case, Part.whole(case)):
        b, h, _, j = indices = tile.indices(arrays, case.kv_seq)
        seen = seen_keys(case, indices)
        first, last = xp.amin(xp.where(seen, j, case.kv_seq), -1), xp.amax(xp.where(seen, j, -1), -1)
        level = xp.log(arrays.cast(last - first, "float32").clip(1, None)) + 1
        # A cap shows only where it squeezes large, unequal logits together.
        level, spread = (level.clip(min(case.softcap, _HIGHEST_LOGIT), None), 3) if case.softcap else (level, 0)
        query = arrays.cast(inputs["q"][tile.index("q")], "float32")
        # Each projection sets one key's logit and disturbs the others a little, so they are made twice over.
        for edge, logit in ((first - 1, level), (last + 1, level), (first, level + spread), (last, level)) * 2:
            exists = (edge >= 0) & (edge < case.kv_seq)
            key = inputs["k"][b[..., 0], h[..., 0] // case.group, edge.clip(0, case.kv_seq - 1)]
            key = arrays.cast(key, "float32")
            step = (logit / case.scale - (query * key).sum(-1)) / (key * key).sum(-1).clip(case.head_dim / 2, None)
            query = query + key * (exists * step)[..., None]
        inputs["q"][tile.index("q")] = arrays.held(query, case.dtype)
    return inputs


def _draw(arrays: Arrays, case: Case, logit_deviation: float) -> Tensors:
    inputs = {name: arrays.normal(bhsd_shape(case, name), case.dtype) for name in input_names(case)}
    gain = logit_deviation * default_scale(case.head_dim) / case.scale
    if gain != 1:
        inputs["q"] = arrays.held(arrays.cast(inputs["q"], "float32") * gain, case.dtype)
    return inputs
