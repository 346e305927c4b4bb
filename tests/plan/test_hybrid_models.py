"""How `--model` reads the linear attention layers of hybrid models. The configs follow the published ones."""

import pytest
from model_configs import LLAMA, config, remarks, resolve

from attnbench.errors import InputError

LINEAR = {"linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128}
QWEN = config("qwen3_next", num_hidden_layers=48, full_attention_interval=4, torch_dtype="bfloat16", **LINEAR)
QWEN_3_5 = {
    "model_type": "qwen3_5",
    "text_config": {"linear_num_value_heads": 48, "layer_types": ["linear_attention"] * 3 + ["full_attention"]},
}
KIMI = config(
    "kimi_linear",
    num_hidden_layers=27,
    linear_attn_config={"full_attn_layers": [4, 8, 12, 16, 20, 24, 27], "head_dim": 128, "num_heads": 32},
)
GLM = {
    "model_type": "glm5_next",
    "text_config": {"qk_rope_head_dim": 0, "layer_types": ["linear_attention"] * 3 + ["full_attention"]},
}


@pytest.mark.parametrize(
    ("values", "shape", "layers"),
    [
        (QWEN, ("gdn", 32, 16, 128, 128, "bfloat16"), {"gdn": 36, "softmax": 12}),
        (QWEN_3_5, ("gdn", 48, 16, 128, 128, "float32"), {"gdn": 3, "softmax": 1}),
        (QWEN | {"num_hidden_layers": 2}, ("gdn", 32, 16, 128, 128, "bfloat16"), {"gdn": 2}),
        (GLM, ("kda", 64, 64, 128, 128, "float32"), {"kda": 3, "softmax": 1}),
        (KIMI, ("kda", 32, 32, 128, 128, "float32"), {"kda": 20, "softmax": 7}),
    ],
)
def test_both_kinds_of_layer_are_read_and_weighted_by_their_number(values, shape, layers):
    workload = resolve(values)
    linear = [case for case in workload.cases if case.operator != "softmax"]
    assert {(c.operator, c.heads, c.qk_heads, c.head_dim, c.value_dim, c.dtype) for c in linear} == {shape}
    dense = {(case.seq, case.phase, case.state) for case in linear if not case.requests}
    assert dense == {(4096, "fwd", True), (4096, "fwdbwd", False), (1, "fwd", True)}
    assert any(case.requests for case in linear)
    assert {one.case.operator: one.calls for one in workload.entries if not one.case.requests} == layers
    assert "Not in these cases: the model also" not in remarks(workload)
    assert "Not in these cases: linear" not in remarks(workload)


@pytest.mark.parametrize("values", [GLM, {"model_type": "glm5_next", "num_attention_heads": 64}])
def test_glms_softmax_layers_select_latent_keys_that_have_no_rotary_part(values):
    cases = resolve(values, operator="softmax").cases
    assert {(c.latent, c.head_dim, c.value_dim, c.top_k, c.scale) for c in cases} == {(True, 512, 512, 2048, 1 / 16)}


def test_options_reach_the_layers_that_have_them():
    cases = resolve(QWEN, tp=2, mask="window:64", min_gate="-5", seq="512", phase="fwd").cases
    assert {(case.heads, case.qk_heads, case.min_gate) for case in cases if case.operator == "gdn"} == {(16, 8, -5)}
    assert {case.mask.kind for case in cases if case.operator == "softmax"} == {"window"}
    for operator in ("gdn", "softmax"):
        assert {case.operator for case in resolve(QWEN, operator=operator).cases} == {operator}


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (QWEN, {"operator": "kda"}, "no kda layers. Choose --operator from: softmax, gdn"),
        (LLAMA, {"operator": "gdn"}, "no gdn layers"),
        (LLAMA, {"state": "true"}, "Remove --state"),
        (QWEN, {"operator": "gdn", "mask": "causal"}, "Remove --mask"),
        (QWEN, {"operator": "gdn", "dtype": "fp8"}, "no case is left"),
        (QWEN | {"linear_num_key_heads": 5}, {}, "multiple of qk_heads"),
    ],
)
def test_what_the_model_lacks_is_refused(values, options, message):
    with pytest.raises(InputError, match=message):
        resolve(values, **options)
