"""Drawing the inputs of a case."""

import itertools
import math
from dataclasses import replace
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.features.base import Feature, RivalLogit
from attnbench.operators.softmax.inputs.indices import Choice, drawn_indices
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.selected import tiles_for
from attnbench.operators.softmax.reference.tiles import Part, Tile
from attnbench.operators.softmax.shared_prefix import share_prefix
from attnbench.operators.softmax.tensors import LSE, qkv_of
from attnbench.problem.case import changed, flattened
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.tensors import inputs_of
from attnbench.reference.arrays import Arrays

_NOISE_BESIDE_EDGES = 0.5
_UNDERFLOW = 128  # so far below, a weight is 0 in every dtype
_SAMPLED = 8  # rows, and batch elements


def random_inputs(arrays: Arrays, case: SoftmaxCase, seed: int) -> Tensors:
    """Draws each tensor by its own rule, so that the scores have mean `logit_shift` and deviation `logit_gain`."""
    case = flattened(case)
    arrays.seed(2 * seed)
    inputs = draw(arrays, case, case.logit_gain)
    if case.value_outlier:
        set_channel(
            arrays, case, inputs, "v", 0, (1 + arrays.cast(inputs["v"][..., 0], "float32") / 8) * case.value_outlier
        )
    shift_scores(arrays, case, inputs, case.logit_shift)
    return _with_rivals_raised(arrays, case, inputs)


def ordinary_inputs(arrays: Arrays, case: SoftmaxCase, seed: int) -> Tensors:
    """Random inputs as a case without large logits has them. Their seed differs, so that no tensor is the same."""
    return random_inputs(arrays, changed(case, logit_gain=1.0, logit_shift=0.0), seed + 1)


def file_inputs(arrays: Arrays, case: SoftmaxCase, seed: int) -> Tensors:
    from attnbench.operators.softmax.inputs.file import read_input_file

    found = read_input_file(case.inputs).arrays
    return given_inputs(
        arrays, case, seed, {name: arrays.from_host(x.astype("float32", "C")) for name, x in found.items()}
    )


def given_inputs(arrays: Arrays, case: SoftmaxCase, seed: int, given: Tensors) -> Tensors:
    """These float32 values, as the case's dtype holds them. The other tensors are drawn."""
    arrays.seed(2 * seed)
    held = {one.name: representable(arrays, case, one, given[one.name]) for one in inputs_of(case) if one.name in given}
    return _with_rivals_raised(arrays, case, draw(arrays, case, 1) | held) | held


def edge_inputs(arrays: Arrays, case: SoftmaxCase, seed: int) -> Tensors:
    """Each query lines up with its first and last visible keys, and with the hidden ones just outside them.

    Among random keys, one lost or leaked key is smaller than rounding. Here each of the four outweighs the crowd.
    """
    xp, (q, k, _), case = arrays.xp, qkv_of(case), flattened(case)
    arrays.seed(2 * seed + 1)
    inputs = draw(arrays, case, _NOISE_BESIDE_EDGES, "edges")
    for tile in tiles_for(arrays, case, Part.whole(case), inputs):
        b, h, _, j = indices = tile.indices(arrays)
        seen = tile.seen(indices)
        first, last = xp.amin(xp.where(seen, j, case.kv_seq), -1), xp.amax(xp.where(seen, j, -1), -1)
        level, lead = xp.log(arrays.cast(last - first, "float32").clip(1, case.selected_keys)) + 1, 0.0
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
        inputs[q.name][tile.index(q)] = representable(arrays, case, q, query)
    return _with_rivals_raised(arrays, case, inputs)


def score_features(case: SoftmaxCase) -> list[Feature]:
    """Returns the case's features that change the keys' scores."""
    return [one for one in features_of(case) if type(one).change_scores is not Feature.change_scores]


def shift_scores(arrays: Arrays, case: SoftmaxCase, inputs: Tensors, shift: float) -> None:
    """Shifts all scores through an outlier channel, as real models have: the last channel of q and of k."""
    if shift:
        factor = key_factor(case, shift)
        set_channel(arrays, case, inputs, "k", -1, arrays.vector((factor,)))
        set_channel(arrays, case, inputs, "q", -1, arrays.vector((shift / case.scale / factor,)))


def far_below(case: SoftmaxCase, lowest: float) -> float:
    """A logit that has no weight beside keys whose scores are at least `lowest`, before any penalty on distance."""
    return lowest - _UNDERFLOW - (max(*case.q_lens, *case.kv_lens) if score_features(case) else 0)


def key_factor(case: SoftmaxCase, score: float) -> float:
    """K's share of a product that gives this score: a power of two, which its dtype holds."""
    return min(2.0 ** round(math.log2(abs(score) / case.scale) / 2), 2.0**14 if case.k_scale == 1 else 64)


def set_channel(arrays: Arrays, case: SoftmaxCase, inputs: Tensors, name: str, channel: int, values: Any) -> None:
    tensor = next(tensor for tensor in qkv_of(case) if tensor.name == name)
    inputs[name][..., channel] = representable(arrays, case, tensor, arrays.cast(values, "float32"))


def draw(arrays: Arrays, case: SoftmaxCase, deviation: float, choice: Choice = "random") -> Tensors:
    inputs: Tensors = {}
    for tensor in inputs_of(case):
        if tensor.view_of:
            inputs[tensor.name] = inputs[tensor.view_of][..., : tensor.shape(case)[-1]]
            continue
        if tensor.dtype == "int32":
            continue
        drawn = arrays.normal(tensor.shape(case), tensor.real_dtype(case))
        if tensor.draw or tensor.encoding.is_quantised:
            noise = arrays.cast(drawn, "float32")
            drawn = representable(arrays, case, tensor, tensor.draw(noise, deviation) if tensor.draw else noise)
        inputs[tensor.name] = drawn
    share_prefix(case, inputs["k"], inputs["v"])
    return inputs | integer_inputs(arrays, case, choice)


def integer_inputs(arrays: Arrays, case: SoftmaxCase, choice: Choice = "random") -> Tensors:
    """The indices of selected keys, and the seed of dropout, if the case has them."""
    indices = {"indices": drawn_indices(arrays, case, choice)} if case.top_k else {}
    return indices | ({"seed": arrays.zeros((1, 1, 1, 1), "int32") + 1} if case.dropout else {})


def representable(arrays: Arrays, case: SoftmaxCase, tensor: Tensor, x: Any) -> Any:
    """The real values nearest to these float32 ones that the tensor can store."""
    return arrays.held(tensor.encoding.nearest(arrays, x), tensor.real_dtype(case))


def _with_rivals_raised(arrays: Arrays, case: SoftmaxCase, inputs: Tensors) -> Tensors:
    """Far below a row's log-sum-exp such a logit would hide among the keys, and far above it would hide them."""
    if not any(isinstance(tensor, RivalLogit) for tensor in inputs_of(case)):
        return inputs
    row = _longest_row(arrays, case)
    lse = attend(arrays, replace(case, phase="fwd"), inputs, row, features=score_features(case)).values[LSE.name]
    level = arrays.cast(arrays.xp.where(arrays.xp.isfinite(lse), lse, 0.0), "float32")[..., None]
    return with_rivals_at(arrays, case, inputs, level)


def with_rivals_at(arrays: Arrays, case: SoftmaxCase, inputs: Tensors, level: Any) -> Tensors:
    rivals = [tensor for tensor in inputs_of(case) if isinstance(tensor, RivalLogit)]
    return inputs | {one.name: representable(arrays, case, one, inputs[one.name] + level) for one in rivals}


def _longest_row(arrays: Arrays, case: SoftmaxCase) -> Part:
    """Returns the query row that sees the most keys, in all heads.

    It searches only a few rows, from the end of the longest request or of the first few batch elements.
    """
    block = max(case.mask._blocks(0), key=lambda block: len(block.keys))
    rows = block.queries[:: -max(1, len(block.queries) // _SAMPLED)]
    candidates = (
        Tile(range(b, b + 1), range(case.kv_heads), range(row, row + 1), case.group, [block.keys], block.mask)
        for b, row in itertools.product(range(min(case.batch, _SAMPLED)), rows)
    )
    return max(candidates, key=lambda tile: int(tile.seen(tile.indices(arrays)).sum()))
