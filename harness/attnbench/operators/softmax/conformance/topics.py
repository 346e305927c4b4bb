"""The topics of `check`. A feature brings its own."""

import importlib.util
import os
from pathlib import Path
from typing import Any

from attnbench.operators.softmax import features
from attnbench.problem.conformance import large
from attnbench.problem.definitions import Grid, Topic

_BOTH_MASKS: Grid = {"mask": ["none", "causal"]}

_FEW_HEADS: Grid = {"heads": [2]}  # for a topic that treats all heads alike
_SMALL: Grid = {"seq": [128], **_FEW_HEADS}
_INFERENCE: Grid = {"mask": ["causal"], "phase": ["fwd"], "kv_heads": [2]}
_DECODING = "q1s257_q1_q1s64_q1s130"  # a request of one token, and one whose pages are exactly full
_MIXED = "q70_q1s129_q33s128_q1_q4s65"  # a prompt, decoding, a chunk, one token, and speculation
_PAGED: Grid = {**_INFERENCE, "requests": [_DECODING], "page_size": [64]}
_SHARING: Grid = {**_PAGED, "requests": ["q1s257_q1s128", "q70s198_q1s129"]}
_SERVING = (
    Topic("ragged batches", {"requests": ["q130_q1_q64"]}, _BOTH_MASKS),
    Topic("ragged batches", {"requests": [_MIXED]}, {"mask": ["causal"], "kv_heads": [2]}),
    Topic("ragged batches", {"requests": [_DECODING]}, _INFERENCE),
    Topic("paged cache", {"page_size": [1, 16, 64, 256]}, _PAGED),
    Topic("paged cache", {"page_size": [64]}, {**_INFERENCE, "seq": [4], "kv_seq": [128]}),
    Topic("paged cache", {"page_size": [64], "requests": [_MIXED]}, {**_INFERENCE, "mask": ["causal", "window:40"]}),
    Topic("paged cache", {"page_size": [64], "requests": ["q1s2100_q1s70"]}, _INFERENCE),
    Topic("paged cache with features", {"page_size": [64], "softcap": [5.0]}, _PAGED),
    Topic("paged cache with features", {"page_size": [64], "sinks": [True]}, _PAGED),
    Topic("paged cache with features", {"page_size": [64], "lse": [True]}, _PAGED),
    Topic("shared prefix", {"shared_prefix": [128]}, _SHARING),
    # A cascade merges two partial results, and must apply each feature across both.
    *(
        Topic("shared prefix with features", {"shared_prefix": [128], name: [value]}, _SHARING)
        for name, value in {"mask": "window:160", "lse": True, "sinks": True, "softcap": 5.0, "alibi": True}.items()
    ),
    Topic("FP8 K/V", {"kv_dtype": ["fp8"]}, _INFERENCE),
    Topic("FP8 K/V", {"kv_dtype": ["fp8"]}, _PAGED),
    Topic("FP8 K/V", {"kv_dtype": ["fp8"]}, {**_INFERENCE, "requests": [_MIXED]}),
    Topic("FP8", {"dtype": ["fp8"]}, {**_INFERENCE, "head_dim": [128]}),
    Topic("FP8", {"dtype": ["fp8"]}, {**_PAGED, "head_dim": [128], "requests": [_MIXED]}),
    Topic(
        "latent attention",
        {"latent": [True]},
        {**_PAGED, "heads": [16], "kv_heads": [1], "head_dim": [576], "value_dim": [512], "scale": [192**-0.5]},
    ),
)


# One axis is large at a time, so these stay cheap. A GPU also gets whole tiles, which some kernels need.
_LARGE = (
    large("many thread blocks", batch=1030, heads=2, seq=2, kv_seq=3),
    large("many thread blocks", batch=8, heads=136, seq=2, kv_seq=3),
    large("many thread blocks", gpu_only=True, batch=33, heads=32, seq=256, kv_seq=256),
    large("a batch past 65,535", gpu_only=True, batch=65540, seq=2, kv_seq=16, phase="fwd"),
    large("long decoding", seq=1, kv_seq=4200, phase="fwd"),
    large("many tiles", seq=1100, kv_seq=1100, mask="causal"),
    large("many tiles", seq=640, kv_seq=640, mask="window:400"),  # whole tiles lie inside it
    large("many selected keys", seq=2, kv_seq=4200, top_k=2048),
    large("many queries", seq=8300, kv_seq=16),
    large("many queries", gpu_only=True, seq=132096, kv_seq=128),
    large("many queries", gpu_only=True, seq=16640, kv_seq=16640, mask="causal"),
    # With nearly equal weights, their sum passes the largest float16, and so does the sum of the values.
    large("long rows", seq=2, kv_seq=70000, dtype="float16", logit_gain=0.01, value_outlier=4.0, phase="fwd"),
    large("long rows", gpu_only=True, seq=128, kv_seq=132096, dtype="float16", logit_gain=0.01, value_outlier=4.0),
    large("long rows", gpu_only=True, seq=128, kv_seq=132096),
    large("past 2^31 elements", gpu_only=True, batch=17, heads=8, seq=128, kv_seq=131072, head_dim=128, phase="fwd"),
    large("past 2^31 by token stride", gpu_only=True, heads=4, seq=2048, kv_seq=2048, memory_layout="wide"),
)


def _mask(spelling: str, name: str | None = None, **setting: list[Any]) -> Topic:
    return Topic(name or f"mask {spelling.partition(':')[0]}", {"mask": [spelling]}, _FEW_HEADS | setting)


def sample_score_mod() -> str:
    return f"{os.path.relpath(Path(__file__).with_name('sample_score_mod.py'))}:wavy"


def _score_mod_topics() -> list[Topic]:
    about: Grid = {"score_mod": [sample_score_mod()]}
    return [
        Topic("score_mod", about, {"mask": ["causal"], "seq": [100], "kv_seq": [201], "kv_heads": [2]}),
        Topic("score_mod on requests", about | {"requests": [_MIXED]}, _INFERENCE),
    ]


def topics() -> tuple[Topic, ...]:
    """Made for each use, because the path of the sample code starts from the current folder."""
    sample = os.path.relpath(Path(__file__).with_name("sample_mask.py"))
    return (
        Topic("basic", {}, _BOTH_MASKS),
        *(Topic(dtype, {"dtype": [dtype]}, _FEW_HEADS) for dtype in ("float16", "bfloat16", "float32")),
        Topic("TF32", {"dtype": ["float32"], "precision": ["tf32"]}, gpu_only=True),
        Topic("tile edges", {"seq": [1, 64, 65, 127, 129, 192]}, _BOTH_MASKS | _FEW_HEADS),
        Topic("head dims", {"head_dim": [40, 128, 256]}, _FEW_HEADS),
        Topic("fewer queries than keys", {"seq": [128], "kv_seq": [384]}, _BOTH_MASKS | _FEW_HEADS),
        Topic("one query", {"seq": [1], "kv_seq": [257]}, _BOTH_MASKS),
        Topic("more queries than keys", {"seq": [256], "kv_seq": [128]}, _FEW_HEADS),
        Topic("grouped heads", {"kv_heads": [2, 1]}),
        Topic("strided inputs", {"memory_layout": ["bshd", "bhsd", "sliced"]}, _FEW_HEADS),
        Topic("fused QKV", {"memory_layout": ["fused"]}, _SMALL | {"kv_heads": [2, 1]}),
        Topic("strided last axis", {"memory_layout": ["strided"]}, _SMALL),
        Topic("unaligned inputs", {"memory_layout": ["unaligned"]}, _FEW_HEADS),
        Topic("large logits", {"logit_gain": [8.0, 32.0]}, _FEW_HEADS),
        Topic("logits far from zero", {"logit_shift": [-120.0, -30000.0, 20000.0]}, _SMALL),
        Topic("logits far from zero", {"logit_shift": [20000.0], "dtype": ["float16"]}, _SMALL),
        Topic("an outlier in v", {"value_outlier": [1000.0]}, {"phase": ["fwd"]}),
        Topic("one key among many", {"kv_seq": [16384]}, {"batch": [1], "heads": [1], "seq": [32]} | _BOTH_MASKS),
        _mask("causal-top-left", seq=[128], kv_seq=[256]),
        _mask("window:65"),
        _mask("band:40:24"),
        _mask("prefix-lm:70"),
        _mask("documents:100:30"),
        _mask("padding:256:100"),
        _mask("left-padding:256:100"),
        _mask("left-padding:257:100", seq=[1], kv_seq=[257], phase=["fwd"]),
        _mask("prefix-action:196:3:20"),
        _mask(f"custom:{sample}:stripes", heads=[4]),
        Topic("empty rows", {"seq": [256], "kv_seq": [128], "mask": ["causal"]}, _FEW_HEADS),
        _mask("gap:64", "empty rows"),
        _mask("padding:256:0", "empty rows"),
        Topic("custom scale", {"scale": [0.3]}, _FEW_HEADS),
        Topic("value dimension", {"value_dim": [32]}, _FEW_HEADS),
        *(topic for feature in features.ALL for topic in feature.topics),
        *(_score_mod_topics() if importlib.util.find_spec("torch") else ()),  # its reference needs torch
        Topic("log-sum-exp", {"lse": [True]}),
        Topic("stop-gradient", {"stop_gradient": [True], "mask": ["prefix-lm:70"]}),
        *_SERVING,
        *_LARGE,
    )
