"""The properties that every operator has. An operator may add its own validation or default to one."""

import functools

from attnbench.problem import parsers, requests
from attnbench.problem.definitions import Property
from attnbench.problem.dtypes import QUANTISED
from attnbench.problem.memory_layouts import MEMORY_LAYOUT

LENGTHS = ("batch", "seq", "kv_seq")  # which `requests` decides where it is given

basic = functools.partial(Property, always_in_id=True)


def default_scale(head_dim: int) -> float:
    return head_dim**-0.5


def lengths_of(spelling: str | None) -> dict[str, int]:
    """Returns the number of requests, and their longest query and key lengths."""
    if not spelling:
        return {}
    q_lens, kv_lens = requests.lengths(spelling)
    return dict(zip(LENGTHS, (len(q_lens), max(q_lens), max(kv_lens)), strict=True))


OPERATOR = Property(
    "operator", str, str, "softmax", "The kind of attention: softmax, or a kind of linear attention.", label="{}"
)
BATCH = basic("batch", int, parsers.whole(2**20), 1, "The batch size.")
HEADS = basic("heads", int, parsers.whole(2**14), 8, "The number of query heads.")
SEQ = basic("seq", int, parsers.whole(requests.LONGEST_SEQUENCE), 1024, "The sequence length of the queries.")
REQUESTS = Property(
    "requests",
    str,
    requests.parse,
    None,
    "A ragged batch of requests, in place of batch, seq and kv_seq. `2q2k_32q1s1k` is 2 prefills of 2k "
    "tokens, and 32 decoding requests with 1k keys each.",
    opt_in=True,
    feature="ragged",
)
HEAD_DIM = basic("head_dim", int, parsers.whole(2**13), 64, "The head dimension of q and k.")
VALUE_DIM = Property(
    "value_dim",
    int,
    parsers.whole(2**13),
    None,
    "The head dimension of v and of the output, which differs from that of q and k in MLA.",
    follows="head_dim",
    opt_in=True,
)
DTYPE = basic(
    "dtype",
    str,
    parsers.dtype,
    None,
    "The dtype of q, k and v: `float16`, `bfloat16`, `float32` or `fp8`.",
    label="{}",
    default_help="bfloat16 on a GPU, float32 on a CPU",
    opt_in_values=(QUANTISED,),
    objection=lambda case: f"{case.operator} has no FP8. Choose another --dtype." if case.dtype == QUANTISED else None,
)
PHASE = basic(
    "phase",
    str,
    parsers.phase,
    "fwd",
    "The pass to run: forward (inference), backward alone, or both (a training step).",
    label="{}",
    values=("fwd", "bwd", "fwdbwd"),
)
SCALE = Property(
    "scale",
    float,
    parsers.real(1e-3, 100, default=None),
    lambda values: default_scale(values["head_dim"]),
    "The softmax scale, which multiplies the attention logits.",
    default_help="head_dim ** -0.5",
    opt_in=True,
)
PRECISION = Property(
    "precision",
    str,
    parsers.choice("strict", "tf32"),
    "strict",
    "The precision of float32 matrix products. It does not apply to other dtypes.",
    label="{}",
    values=("strict", "tf32"),
    matters=lambda values: values["dtype"] == "float32",
)
COMMON = (OPERATOR, BATCH, HEADS, SEQ, REQUESTS, HEAD_DIM, VALUE_DIM, DTYPE, PHASE, SCALE, PRECISION, MEMORY_LAYOUT)
