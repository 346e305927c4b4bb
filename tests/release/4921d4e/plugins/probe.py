"""Writes down all that a plugin is told, in seen/CASE_ID.json, and then declines."""

import json
from pathlib import Path

import numpy as np

import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
FEATURES = ("scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient")

ATTRIBUTES = """batch heads kv_heads seq kv_seq head_dim dtype phase precision memory_layout logit_gain
    scale value_dim softcap alibi lse stop_gradient group needs_gradients alibi_slopes""".split()
PARAMETERS = {
    "window": ["window"],
    "gap": ["gap"],
    "prefix-lm": ["prefix"],
    "documents": ["lengths", "bidirectional"],
    "padding": ["lengths"],
    "prefix-action": ["prefix", "blocks", "block_size", "flags", "pad"],
    "custom": ["file", "function"],
}


def bits(case, seen):
    return np.packbits(np.broadcast_to(seen, (case.batch, case.heads, case.seq, case.kv_seq))).tobytes().hex()


def describe(case):
    mask, dense = case.mask, attnbench.dense_mask(case)
    assert isinstance(case, attnbench.Case) and isinstance(mask, attnbench.Mask)
    assert dense.dtype == bool and dense.ndim == 4 and dense.shape[2:] == (case.seq, case.kv_seq)
    assert mask == str(mask) and mask != "window:999" and mask in {str(mask)}
    assert {case: "a key of a plugin's cache"}[case]
    indices = np.ix_(*map(range, (case.batch, case.heads, case.seq, case.kv_seq)))
    found = {name: getattr(case, name) for name in ATTRIBUTES}
    found |= {name: repr(getattr(mask, name)) for name in PARAMETERS.get(mask.kind, ())}
    found |= {"kind": mask.kind, "per_batch": mask.per_batch, "per_head": mask.per_head, "position": mask.position(1)}
    found |= {"visible": bits(case, mask.visible(*indices)), "dense": bits(case, dense), "device": attnbench.device()}
    found |= {f"same_as {flag}": bool(mask.same_as(flag)) for flag in ("none", "causal", "causal-top-left")}
    if mask.kind != "region":
        found["mask"] = str(mask)
    if case.alibi:
        bias = attnbench.alibi_bias(case)
        found["alibi_bias"] = [bias.dtype.kind, bias.shape, round(float(bias.sum(dtype=float)), 3)]
    return found


def prepare(case):
    parts = []
    if case.stop_gradient:
        attnbench.split_at_stop_gradient(LAYOUT)(parts.append)(case)
    folder = Path(__file__).with_name("seen")
    folder.mkdir(exist_ok=True)
    (folder / f"{case.id}.json").write_text(json.dumps([describe(each) for each in (case, *parts)]))
    raise attnbench.Unsupported("it only looks")
