"""The input sets on which a case is judged. The first is the one that is timed."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from attnbench.operators.linear.case import LinearCase
from attnbench.operators.linear.expectation import Judging, LinearExpectation, SampledHeads
from attnbench.operators.linear.recurrence import CHUNK
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import inputs_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Expectation, norms
from attnbench.reference.input_set import InputSet

_SLOWEST, _FASTEST = 2e-4, 3.0  # the mean size of g in a head: it remembers 5,000 tokens, or forgets at once
_STEEP_RUN = 80  # tokens, so that a run covers whole chunks and ends inside one
_LARGEST_BETA = 0.99
_SLOW_GATE = 0.012


def _realistic(arrays: Arrays, case: LinearCase, drawn: Tensors) -> Tensors:
    """As in a model, each head has a rate of decay, which each token, and in kda each channel, varies."""
    # The first head is the fastest. A kernel that reads its gate for all heads would else seem to have no gate.
    place = (-1 - arrays.arange(0, case.heads) - arrays.arange(0, case.batch)[:, None]) % case.heads
    share = arrays.cast(place, "float32")[..., None, None] / (case.heads - 1) if case.heads > 1 else 0.5
    exponent = drawn["g"] - 0.5 + math.log(_SLOWEST) + share * math.log(_FASTEST / _SLOWEST)
    if case.has_channel_gates:
        exponent = exponent + arrays.normal((case.heads, 1, case.head_dim), "float32")
    return drawn | {"g": -arrays.xp.exp(exponent)}


def _remembering(arrays: Arrays, case: LinearCase, drawn: Tensors) -> Tensors:
    """The first token, and the given state, still count at the end. Half of the gates are exactly 0."""
    longest = max(case.q_lens)
    slow = {"g": drawn["g"].clip(None, 0) / longest}
    if case.has_beta:  # the delta rule overwrites the state within about head_dim / beta tokens
        slow["beta"] = drawn["beta"] * min(1, case.head_dim / longest)
    return drawn | slow


def _steep(arrays: Arrays, case: LinearCase, drawn: Tensors) -> Tensors:
    """Runs of gates near the lowest, between which the state builds up again."""
    is_steep = (arrays.arange(0, case.seq) // _STEEP_RUN % 3 == 0)[:, None]
    size = abs(drawn["g"])
    return drawn | {"g": arrays.xp.where(is_steep, case.min_gate / (1 + size / 8), -size / CHUNK)}


def _similar_keys(arrays: Arrays, case: LinearCase, drawn: Tensors) -> Tensors:
    """Each token undoes much of the earlier ones' writes, as in a model. Random keys are nearly orthogonal."""
    common = arrays.normal((case.qk_heads, 1, case.head_dim), "float32")
    return drawn | {"k": drawn["k"] + common, "g": -abs(drawn["g"]) / CHUNK, "beta": drawn["beta"] ** 0.5}


def _decaying(arrays: Arrays, case: LinearCase, drawn: Tensors) -> Tensors:
    """Nothing is written, so the state only decays, by about 1%. The usual limit would hide such a gate."""
    quiet = {"v": drawn["v"] * 0, "g": -_SLOW_GATE * arrays.xp.exp(drawn["g"] / 2)}
    return drawn | quiet | ({"beta": drawn["beta"] * 1e-4} if case.has_beta else {})


def _decodes(case: LinearCase) -> bool:
    """Over more tokens, a wrong gate adds up and shows on the other inputs."""
    return bool(case.state) and not case.needs_gradients and max(case.q_lens) == 1


class _InputDesign(NamedTuple):
    name: str
    phrase: str
    shape: Callable[[Arrays, LinearCase, Tensors], Tensors]  # from noise
    judging: Judging
    applies: Callable[[LinearCase], bool] = lambda case: True


_DESIGNS = (
    _InputDesign("random", "random inputs", _realistic, Judging(judges_bias=True)),
    _InputDesign("remembering", "gates that forget almost nothing", _remembering, Judging(tells_gates_apart=False)),
    _InputDesign("steep", "runs of steep gates", _steep, Judging(slack=1.5, tells_gates_apart=False)),
    _InputDesign(
        "similar keys",
        "keys that resemble each other",
        _similar_keys,
        Judging(slack=2, tells_gates_apart=False),
        lambda case: case.has_beta,
    ),
    _InputDesign(
        "decaying", "a state that only decays", _decaying, Judging(tells_gates_apart=False, only_decays=True), _decodes
    ),
)


def input_sets(arrays: Arrays, case: LinearCase, seed: int, most_work: float) -> list[InputSet]:
    """The case is flattened. `most_work` counts softmax's scores, so a token counts as the scores that cost as much."""
    tokens = sum(case.q_lens) + 8 * case.request_count  # a state costs about as much as these
    share = most_work / (case.heads * tokens * 2 * (CHUNK + case.head_dim))

    def expect(design: _InputDesign, inputs: Tensors) -> Expectation:
        if share >= 1 or case.batch * case.qk_heads == 1:
            return LinearExpectation(arrays, case, inputs, design.judging)
        return SampledHeads(arrays, case, inputs, design.judging, share, seed)

    return [
        InputSet(
            design.name,
            design.phrase,
            functools.partial(_draw, arrays, case, design, len(_DESIGNS) * seed + number),
            functools.partial(expect, design),
        )
        for number, design in enumerate(_DESIGNS)
        if design.applies(case)
    ]


def _draw(arrays: Arrays, case: LinearCase, design: _InputDesign, seed: int) -> Tensors:
    arrays.seed(seed)
    drawn = {one.name: arrays.normal(one.shape(case), "float32") for one in inputs_of(case)}
    if case.has_beta:
        drawn["beta"] = (1 / (1 + arrays.xp.exp(-drawn["beta"]))).clip(None, _LARGEST_BETA)
    if case.state:
        drawn["state"] = drawn["state"] / 2  # as large as the delta rule lets it grow
    drawn = design.shape(arrays, case, drawn)
    drawn |= {"q": _unit(drawn["q"]), "k": _unit(drawn["k"]), "g": drawn["g"].clip(case.min_gate, None)}
    return {one.name: arrays.held(drawn[one.name], one.real_dtype(case)) for one in inputs_of(case)}


def _unit(x: Any) -> Any:
    return x / norms(x)[..., None].clip(1e-20, None)
