"""The reference of linear attention over whole sequences. Its memory is linear in their length."""

import itertools
from collections.abc import Callable

from attnbench.grouping import grouped
from attnbench.operators.linear.case import LinearCase
from attnbench.operators.linear.chunk import EXACT, Arithmetic, Chunk
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import outputs_of
from attnbench.reference.arrays import Arrays

CHUNK = 64
STATES = ("state", "final_state")  # these have a row for each channel of k, where the others have one for each token
_WIDEST_EXPONENT = 500  # float64 reaches exp(709)


def recur(arrays: Arrays, case: LinearCase, inputs: Tensors, arithmetic: Arithmetic = EXACT) -> Tensors:
    """Returns all outputs of a flattened case, in float64."""
    return by_request(arrays, case, inputs, lambda batch: _dense(arrays, case, batch, arithmetic))


def by_request(arrays: Arrays, case: LinearCase, tensors: Tensors, function: Callable[[Tensors], Tensors]) -> Tensors:
    """Applies a function of a dense batch. In a ragged case, the requests of each length form one such batch."""
    if not case.packed:
        return function(tensors)
    lengths = case.q_lens
    starts = arrays.indices([0, *itertools.accumulate(lengths)])
    found: Tensors = {}
    for length, numbers in grouped(range(len(lengths)), lengths.__getitem__).items():
        requests = arrays.indices(numbers)
        tokens = starts[requests][:, None] + arrays.arange(0, length)
        batch = {name: x[requests] if name in STATES else x[0][:, tokens].swapaxes(0, 1) for name, x in tensors.items()}
        for name, x in function(batch).items():
            if name not in found:
                shape = (len(lengths), *x.shape[1:]) if name in STATES else (1, x.shape[1], case.seq, *x.shape[3:])
                found[name] = arrays.zeros(shape, "float64")
            if name in STATES:
                found[name][requests] = x
            else:
                found[name][0][:, tokens] = x.swapaxes(0, 1)
    return found


def _dense(arrays: Arrays, case: LinearCase, inputs: Tensors, arithmetic: Arithmetic) -> Tensors:
    batch, heads, length, _ = inputs["v"].shape
    shared = arrays.arange(0, heads) // case.group

    def chunk_of(tokens: slice, state: object) -> Chunk:
        own = {name: arrays.cast(x[:, :, tokens], "float64") for name, x in inputs.items() if name not in STATES}
        return Chunk(arrays, own | {"q": own["q"][:, shared] * case.scale, "k": own["k"][:, shared]}, state, arithmetic)

    shapes = {one.name: one.shape(case) for one in outputs_of(case) if one.name not in STATES}
    found = {name: arrays.zeros((batch, shape[1], length, shape[3]), "float64") for name, shape in shapes.items()}
    dstate = arrays.zeros((batch, heads, case.head_dim, case.value_dim), "float64")
    state = arrays.cast(inputs["state"], "float64") if case.state else dstate
    checkpoints = []
    for tokens in _chunks(arrays.xp.amax(abs(inputs["g"]), (0, 1, 3)).tolist()):
        if case.needs_gradients:
            checkpoints.append((tokens, state))
        chunk = chunk_of(tokens, state)
        found["out"][:, :, tokens], state = arithmetic.round(chunk.out), chunk.state
    while checkpoints:
        tokens, first_state = checkpoints.pop()
        dout = arrays.cast(inputs["dout"][:, :, tokens], "float64")
        gradients, dstate = chunk_of(tokens, first_state).backward(dout, dstate)
        gradients["dq"] = gradients["dq"] * case.scale
        for name, x in gradients.items():
            summed = x.reshape(batch, shapes[name][1], -1, *x.shape[2:]).sum(2)  # over the heads that share q and k
            found[name][:, :, tokens] = arithmetic.round(summed)
    return found | ({"final_state": state} if case.state else {})


def _chunks(steepest: list[float]) -> list[slice]:
    """Cuts the sequence into chunks, given the size of each token's steepest gate."""
    starts, exponent = [0], 0.0
    for token, size in enumerate(steepest):
        exponent += size
        if token - starts[-1] == CHUNK or exponent > _WIDEST_EXPONENT:
            starts.append(token)
            exponent = size
    return [slice(*ends) for ends in itertools.pairwise([*starts, len(steepest)])]
