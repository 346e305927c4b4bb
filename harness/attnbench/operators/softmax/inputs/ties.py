"""Inputs with large logits, on which the answer does not depend on how those logits are rounded.

The keys lie on three levels that are far apart. A row's largest logits are exactly equal, and equal logits round alike,
so the answer is the mean of their values however coarse the dtype is at that size.
"""

import itertools
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.inputs.drawing import (
    draw,
    far_below,
    key_factor,
    representable,
    score_features,
    set_channel,
    shift_scores,
    with_rivals_at,
)
from attnbench.operators.softmax.shared_prefix import share_prefix
from attnbench.operators.softmax.tensors import qkv_of
from attnbench.problem.case import flattened
from attnbench.problem.definitions import Tensors
from attnbench.reference.arrays import Arrays

_LEVELS = 3
_LEAST_GAP = 32  # between levels: the weight of a lower one is nothing
_EXTREME = 768.0  # exp overflows float64 above 710, and gives 0 below -745
_FLOAT16_PRODUCT = 2.0**15  # a kernel may hold q · k in float16 before it applies the scale


def tied_inputs(arrays: Arrays, case: SoftmaxCase, seed: int) -> Tensors:
    """Logits as large as the case's own."""
    case, shift = flattened(case), case.logit_shift
    gap = _LEAST_GAP + case.logit_gain + abs(shift) * 0.4
    inputs, level = _on_levels(arrays, case, seed, gap)
    if score_features(case):  # they break the ties
        _make_ties_immaterial(arrays, case, inputs, level)
    shift_scores(arrays, case, inputs, shift)
    return with_rivals_at(arrays, case, inputs, far_below(case, shift - _LEVELS * gap))


def extreme_inputs(arrays: Arrays, case: SoftmaxCase, seed: int) -> Tensors:
    """Rows far below zero and rows far above it in turn, for a softmax that does not subtract the row's maximum."""
    case = flattened(case)
    reach = min(_EXTREME, _FLOAT16_PRODUCT * case.scale) if case.dtype == "float16" else _EXTREME
    gap = reach / 6
    inputs, level = _on_levels(arrays, case, seed, gap)
    _make_ties_immaterial(arrays, case, inputs, level)
    shift_scores(arrays, case, inputs, -reach)
    # The first rows differ between heads and batch elements too, since a case may have only one query.
    sizes = inputs["q"].shape[:3]
    b, h, i = (arrays.arange(0, size).reshape((-1,) + (1,) * (2 - axis)) for axis, size in enumerate(sizes))
    channel = inputs["q"][..., -1]
    inputs["q"][..., -1] = arrays.xp.where((b + h + i) % 2 == 0, channel, -channel)
    _raise_peaks(arrays, case, inputs, b + h + i, gap)
    # Every third head's sink stays near zero, where it is the maximum of the low rows.
    lowest = far_below(case, -reach - _LEVELS * gap)
    return with_rivals_at(arrays, case, inputs, arrays.cast(h[None, :, :, None] % 3 != 1, "float32") * lowest)


def _on_levels(arrays: Arrays, case: SoftmaxCase, seed: int, gap: float) -> tuple[Tensors, Any]:
    """Inputs whose logits are `gap` times their key's level, and those levels: 0, -1 or -2."""
    arrays.seed(2 * seed + 1)
    inputs = draw(arrays, case, 1)
    level = -(arrays.xp.floor(abs(arrays.cast(inputs["k"][..., 0], "float32")) * 64) % _LEVELS)
    # No early key is on the top level. So a row's maximum rises on the way, and a causal mask hides far higher keys
    # from the first rows. A penalty on distance could make up for a level, so there it is only the first key.
    early = 1 if score_features(case) else -(-case.kv_seq // 3)
    level[..., :early] = level[..., :early].clip(None, -1)
    share_prefix(case, level)
    inputs["q"][..., 0::2], inputs["k"][..., 1::2] = 0, 0  # the noise gives gradients, and adds nothing to a score
    step = key_factor(case, gap) / 2
    set_channel(arrays, case, inputs, "k", 0, level * step)
    set_channel(arrays, case, inputs, "q", 0, arrays.vector((gap / case.scale / step,)))
    return inputs, level


def peaks_of(case: SoftmaxCase) -> list[list[int]]:
    """The last, the first and the middle key of each request. Each kind needs a channel of its own."""
    if score_features(case) or case.head_dim < 8:  # a penalty on distance could bring a peak level with other keys
        return []
    lengths = case.kv_lens if case.packed else [case.kv_seq]
    spans = [range(end - length, end) for end, length in zip(itertools.accumulate(lengths), lengths, strict=True)]
    return [[keys[-1] for keys in spans], [keys[0] for keys in spans], [keys[len(keys) // 2] for keys in spans]]


def _raise_peaks(arrays: Arrays, case: SoftmaxCase, inputs: Tensors, row_number: Any, gap: float) -> None:
    """In three rows of five, one key lies above all others.

    A kernel that splits the keys then overflows unless it takes the maximum over all its splits.
    """
    step = key_factor(case, gap)
    for number, keys in enumerate(peaks_of(case), 1):
        is_peak = arrays.zeros((case.kv_seq,), "float32")
        is_peak[arrays.indices(keys)] = 1
        set_channel(arrays, case, inputs, "k", 2 * number, is_peak * step)
        is_raised = arrays.cast(row_number % 5 == number, "float32")
        set_channel(arrays, case, inputs, "q", 2 * number, is_raised * (_LEVELS * gap / case.scale / step))
    share_prefix(case, inputs["k"])


def _make_ties_immaterial(arrays: Arrays, case: SoftmaxCase, inputs: Tensors, level: Any) -> None:
    """Gives all keys of a level the same value, so that any weights among them give the same result.

    Where a feature can squeeze the levels together, all levels have the same value.
    """
    _, k, v = qkv_of(case)
    holder, columns = (k, slice(1, None)) if v.view_of else (v, slice(None))  # the first column of k has the level
    keeps_gaps = all(feature.keeps_gaps for feature in features_of(case))
    first = arrays.cast(inputs[holder.name][:, :, :1, columns], "float32")
    factors = 2.0 ** (level[..., None] * keeps_gaps)
    inputs[holder.name][..., columns] = representable(arrays, case, holder, first * factors)
