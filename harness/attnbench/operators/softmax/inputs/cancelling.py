"""Inputs on which one lost or doubled term of any sum is as large as the whole result.

All scores are zero, so a row's weights are equal. Along the keys, v holds the steps of a walk that never leaves 0 to 2.
The sum over any run of keys is then the walk's end minus its start, so it is no larger than one step, however long the
run. Whatever keys a kernel loses, it is off by about one step too. A right kernel adds these small integers exactly.

For gradients, the other three sums cancel in the same way. dout is a walk along the queries, which serves dv. It shares
only its first column with v, so dout[i] · v[j] = a[i] × b[j]. With q = a × a walk, the terms of dk are steps too.
For dq, the keys with b = 1 and those with b = -1 each have a walk of their own, because their terms round differently.
"""

from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features.base import RivalLogit
from attnbench.operators.softmax.inputs.drawing import far_below, integer_inputs, representable
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.shared_prefix import share_prefix
from attnbench.operators.softmax.tensors import DOUT, qkv_of
from attnbench.problem.case import flattened
from attnbench.problem.definitions import Tensors
from attnbench.problem.properties import default_scale
from attnbench.problem.tensors import inputs_of, keywords_of
from attnbench.reference.arrays import Arrays

_STEP = 16.0  # of v and dout. FP8 holds it, and in float16 the result stays normal up to 2^18 keys.
_QUERY_STEP = 0.25
_MOST_STEPS = 64  # in one column of an error
_OFF_A_STEP = 0.1  # noise lies 0.29 of a step from the nearest whole number


def cancelling_inputs(arrays: Arrays, case: SoftmaxCase, seed: int) -> Tensors:
    case = flattened(case)
    arrays.seed(2 * seed + 1)
    q, k, v = qkv_of(case)
    values = {tensor.name: _steps(arrays, tensor.shape(case)) for tensor in (q, k)}
    values["q"] *= _QUERY_STEP * default_scale(case.head_dim) / case.scale
    if v.view_of:
        values["k"] *= _STEP
    values["v"] = values["k"][..., : case.value_dim] if v.view_of else _steps(arrays, v.shape(case)) * _STEP
    if case.needs_gradients:
        values["dout"] = _steps(arrays, DOUT.shape(case)) * _STEP
        values["v"][..., 1::2], values["dout"][..., 2::2] = 0, 0
        values["q"] *= arrays.xp.sign(values["dout"][..., :1])
    if case.needs_gradients and not v.view_of:  # where b is a column of k, the terms of dq add up its squares
        # Each pair of keys has one of either sign of b.
        pairs, pair = (1, case.kv_heads, -(-case.kv_seq // 2), case.head_dim), arrays.arange(0, case.kv_seq) // 2
        walks = (_steps(arrays, pairs)[:, :, pair] for _ in range(2))
        values["k"] = arrays.xp.where(values["v"][..., :1] > 0, *walks)
    values["q"][..., 0::2], values["k"][..., 1::2] = 0, 0  # with no shared column, no rounding can move a score
    share_prefix(case, values["k"], values["v"])
    for tensor in keywords_of(case):  # a bias or a sink must leave the weights equal
        values[tensor.name] = arrays.zeros((1, 1, 1, 1), "float32") + isinstance(tensor, RivalLogit) * far_below(
            case, 0
        )
    inputs = {
        one.name: arrays.xp.broadcast_to(representable(arrays, case, one, values[one.name]), one.shape(case))
        for one in inputs_of(case)
        if one.dtype != "int32"
    }
    return inputs | integer_inputs(arrays, case, "nearest")  # only a run of keys cancels


def _steps(arrays: Arrays, shape: tuple[int, ...]) -> Any:
    """±1 in float32, for one batch element. Every second place of the walk is 1, and the others are 0 or 2 at random.

    Half of the columns have their 1s at the even places, so that a lost block shows wherever it starts. The walk ends
    where it began, so a kernel that subtracts the mean of v has nothing to round away.
    """
    _, heads, length, columns = shape
    places = max(length, 2)
    is_free = (arrays.arange(0, places)[:, None] + arrays.arange(0, columns) // 2) % 2
    walk = arrays.xp.sign(arrays.normal((1, heads, places, columns), "float32")) * arrays.cast(is_free, "float32")
    return (arrays.xp.roll(walk, -1, 2) - walk)[:, :, :length]


def has_miscounted_terms(right: SoftmaxExpectation, name: str, got: Any, rows: list[int]) -> bool:
    """Whether most of these rows are off by whole terms. A lossy kernel's noise is no multiple of anything."""
    errors = (right.arrays.cast(got, "float64") - right.values[name]).reshape(-1, got.shape[-1])
    largest_terms = right.uncancelled[name].reshape(-1) ** 0.5
    return 2 * sum(_is_whole_steps(errors[row], float(largest_terms[row])) for row in rows) > len(rows)


def _is_whole_steps(error: Any, largest_term: float) -> bool:
    peak = float(abs(error).max())
    if not error.min() < 0 < error.max():  # a quantiser's zero point shifts every column the same way
        return False
    least_step = largest_term / (2 * len(error) ** 0.5)
    error = error[error != 0]  # gradients leave some columns empty
    in_steps = (error * count / peak for count in range(1, _MOST_STEPS + 1) if peak / count >= least_step)
    return any(float(((x - x.round()) ** 2).mean()) ** 0.5 < _OFF_A_STEP for x in in_steps)
