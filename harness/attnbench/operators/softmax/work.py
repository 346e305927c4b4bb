"""The work of one call, which counts only what the mask leaves visible."""

import math

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.tensors import DOUT
from attnbench.problem.case import flattened
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.storage import slots
from attnbench.problem.tensors import gradients_of


def flops(case: SoftmaxCase, visible_pairs: int) -> int:
    forward = 2 * (case.head_dim + case.value_dim)
    backward = 2 * (3 * case.head_dim + 2 * case.value_dim)
    return visible_pairs * {"fwd": forward, "bwd": backward, "fwdbwd": forward + backward}[case.phase]


def least_traffic(case: SoftmaxCase, visible_keys: int, visible_pairs: int) -> int:
    """What any kernel must move: each output written once, and each input read once but for what is hidden."""
    of_backward = {DOUT.name, *(tensor.name for tensor in gradients_of(case))}
    forward, backward, case = 0, 0, flattened(case)
    for name, slot in slots(case, "BHSD").items():
        nbytes = math.prod(slot.logical_shape) * DTYPES[slot.dtype].itemsize
        if name in of_backward:
            backward += nbytes
        elif "kv_seq" not in slot.tensor.axes:
            forward += nbytes
        elif "seq" in slot.tensor.axes:
            forward += nbytes * visible_pairs // (case.batch * case.heads * case.seq * case.kv_seq)
        else:
            forward += nbytes * visible_keys // (case.batch * case.kv_heads * case.kv_seq)
    return {"fwd": forward, "bwd": forward + backward, "fwdbwd": 2 * forward + backward}[case.phase]
