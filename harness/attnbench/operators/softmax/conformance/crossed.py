"""The edge values that `check` crosses, and which of them hide the faults of others."""

from attnbench.operators.softmax import features
from attnbench.operators.softmax.conformance.topics import sample_score_mod
from attnbench.problem.conformance import Point, each, together

_STORAGE = {"ragged": False, "page_size": None, "kv_dtype": None, "latent": False}
_NO_FEATURE = {one.name: one.default for feature in features.ALL for one in feature.properties[:1]} | {"lse": False}
_SWAMPING_SHIFT = 1000  # it saturates a softcap, and in 16 bits it rounds the scores away
# One axis is large at a time, and the others are small. `rows` is the batch times the heads: one thread block each.
_LARGE: list[Point] = [
    {"seq": 4, "kv_seq": 4200, "rows": 1},
    {"seq": 1100, "kv_seq": 24, "rows": 1},
    {"seq": 2, "kv_seq": 2, "rows": 1040},
]
SHARP: list[Point] = [
    *({"seq": length, "kv_seq": length} for length in (64, 192, 65)),  # each ends in a partial tile of some size
    _LARGE[0],
    {"mask": "causal"},
    {"mask": "window:17"},
    {"logit_shift": -120.0},
    {"value_outlier": 1000.0},
    _STORAGE | {"kv_dtype": "fp8"},
    _STORAGE | {"page_size": 64},
    {"heads": 4, "kv_heads": 2},
    {"head_dim": 128},
    {"dtype": "float16"},
    {"dtype": "bfloat16"},
]


def dimensions() -> list[list[Point]]:
    """The edge values of each. A value has a topic of its own too, which tells whether a backend takes it."""
    switches = [
        {name: values[-1] for name, values in topic.about.items()} for one in features.ALL for topic in one.topics[:1]
    ]
    storages: list[Point] = [
        {},
        {"ragged": True},
        {"page_size": 1},
        {"page_size": 64},
        {"kv_dtype": "fp8"},
        {"kv_dtype": "fp8", "page_size": 64},
        {"latent": True},
    ]
    logits = [{}, {"logit_gain": 32.0}, *each("logit_shift", -120.0, -30000.0, 20000.0), {"value_outlier": 1000.0}]
    lengths = (128, 128), (1, 1), (1, 257), (64, 64), (65, 65), (192, 192), (33, 130), (70, 33)
    return [
        [*together("seq kv_seq", *lengths), *_LARGE],
        each("mask", "none", "causal", "window:17", "documents:20:7", "padding:40:1", "prefix-lm:9"),
        [{"logit_gain": 1.0, "logit_shift": 0.0, "value_outlier": 0.0} | one for one in logits],
        [_NO_FEATURE | one for one in ({}, *switches, {"score_mod": sample_score_mod()}, {"lse": True})],
        [_STORAGE | one for one in storages],
        each("memory_layout", "contiguous", "bshd", "bhsd", "sliced", "unaligned", "fused", "strided"),
        together("batch heads kv_heads", (2, 2, 2), (1, 1, 1), (2, 4, 2), (1, 3, 1)),
        each("head_dim", 64, 40, 128, 256),
        each("dtype", "float16", "bfloat16", "float32", "fp8"),
        each("phase", "fwd", "fwdbwd"),
        [{}, {"scale": 0.3}, {"value_dim": 32}],
    ]


def hides_all(one: Point) -> bool:
    return one.get("kv_seq") == 1 or "rows" in one or abs(one.get("logit_shift", 0)) > _SWAMPING_SHIFT


def hides(one: Point, other: Point) -> bool:
    """Whether a fault that needs the other value may have no effect beside this one."""
    if hides_all(one):
        return True
    if "rows" in other:  # these masks leave few keys in a row
        return other["kv_seq"] > other["seq"] and one.get("mask", "").startswith(("window", "documents", "padding"))
    if "memory_layout" in other:  # with one head or one token, both orders are the same memory
        return 1 in (one.get("kv_heads"), one.get("seq"))
    if other.get("kv_dtype"):
        return one.get("dtype") == "fp8"
    if other.get("logit_shift"):
        return bool(one.get("softcap"))
    return "mask" in other and one.get("seq") == 1
