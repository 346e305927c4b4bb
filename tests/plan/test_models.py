"""`--model`. The expected values follow the modelling code of transformers."""

import json

import pytest

from attnbench.errors import InputError
from attnbench.plan.sources import Source
from attnbench.problem.grid import expand, parse_options


def config(model_type, **values):
    return {"model_type": model_type, "hidden_size": 2048, "num_attention_heads": 16} | values


LLAMA = config("llama", num_key_value_heads=4, torch_dtype="bfloat16", max_position_embeddings=131072)
QWEN = config("qwen2", num_key_value_heads=2, sliding_window=512, num_hidden_layers=24, max_window_layers=21)
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_positions": 1024}
BERT = config("bert", max_position_embeddings=512)
FALCON = config("falcon", multi_query=True, num_kv_heads=8)
GEMMA3 = {
    "model_type": "gemma3",
    "torch_dtype": "bfloat16",
    "text_config": {"hidden_size": 2560, "sliding_window": 1024},
}


@pytest.fixture
def resolve(tmp_path):
    def resolve_config(values, device="cuda", **options):
        (tmp_path / "config.json").write_text(values if isinstance(values, str) else json.dumps(values))
        overrides = parse_options({name: [text] for name, text in options.items()})
        return Source(model=str(tmp_path), overrides=overrides).resolve(device)

    return resolve_config


def cases(scenario):
    return expand(scenario.grids, "float32")


FAMILIES = {
    "llama": (LLAMA, ["causal"], {"heads": 16, "kv_heads": 4, "head_dim": 128, "dtype": "bfloat16", "softcap": None}),
    "own head_dim": (
        config("qwen3", num_key_value_heads=8, head_dim=64, dtype="float16"),
        ["causal"],
        {"head_dim": 64, "dtype": "float16"},
    ),
    "mistral": (
        config("mistral", sliding_window=4096, head_dim=None),
        ["window:4096"],
        {"kv_heads": 8, "head_dim": 128},
    ),
    "mistral, no window": (config("mistral", sliding_window=None), ["causal"], {}),
    "qwen, window off": (QWEN | {"use_sliding_window": False}, ["causal"], {"kv_heads": 2}),
    "qwen, window on": (QWEN | {"use_sliding_window": True}, ["causal", "window:512"], {}),
    "qwen, no late layer": (QWEN | {"use_sliding_window": True, "max_window_layers": 24}, ["causal"], {}),
    "gemma2": (
        config(
            "gemma2", head_dim=128, query_pre_attn_scalar=144, attn_logit_softcapping=50.0, final_logit_softcapping=30.0
        ),
        ["causal", "window:4096"],
        {"scale": pytest.approx(1 / 12), "softcap": 50},
    ),
    "gemma3, by defaults": (
        GEMMA3,
        ["causal", "window:1024"],
        {"heads": 8, "kv_heads": 4, "head_dim": 256, "dtype": "bfloat16", "softcap": None},
    ),
    "layer_types": (config("gemma3_text", sliding_window=9, layer_types=["sliding_attention"] * 2), ["window:9"], {}),
    "chunks": ({"model_type": "llama4", "text_config": {}}, ["causal", "documents:8192"], {"heads": 40}),
    "gpt2": (GPT2, ["causal"], {"heads": 12, "kv_heads": 12, "head_dim": 64, "scale": 0.125}),
    "gpt2, unscaled": (GPT2 | {"scale_attn_weights": False}, ["causal"], {"scale": 1}),
    "multi_query": (FALCON, ["causal"], {"kv_heads": 1, "alibi": False}),
    "later falcon": (FALCON | {"new_decoder_architecture": True}, ["causal"], {"kv_heads": 8}),
    "bloom": ({"model_type": "bloom", "n_embed": 1024, "n_head": 16}, ["causal"], {"alibi": True, "head_dim": 64}),
    "mpt": (
        config("mpt", attn_config={"alibi": False, "softmax_scale": 0.5}),
        ["causal"],
        {"alibi": False, "scale": 0.5},
    ),
    "bert": (BERT, ["none"], {"seq": 512, "kv_seq": 512}),
    "bert as a decoder": (BERT | {"is_decoder": True}, ["causal"], {}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_read_as_its_code_reads_it(resolve, family):
    values, masks, expected = FAMILIES[family]
    found = cases(resolve(values))
    assert sorted({str(case.mask) for case in found}) == masks
    assert len(found) == len(masks) * (2 if masks == ["none"] else 3)
    for case in found:
        assert {name: getattr(case, name) for name in expected} == expected


def test_a_window_of_w_sees_w_keys_and_a_card_gets_lengths_beyond_it(resolve):
    for case in cases(resolve(config("mistral", sliding_window=4096))):
        assert case.kv_seq > 4096
        assert sum(case.mask.visible(0, 0, case.seq - 1, j) for j in range(case.kv_seq)) == 4096


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (GPT2, {}, [(1, 1024, 1024, "fwd"), (8, 1024, 1024, "fwdbwd"), (16, 1, 1024, "fwd")]),
        (LLAMA, {"device": "cpu"}, [(1, 256, 256, "fwd"), (1, 256, 256, "fwdbwd"), (1, 1, 1024, "fwd")]),
        (LLAMA, {"seq": "64", "batch": "3"}, [(3, 64, 64, "fwd"), (3, 64, 64, "fwdbwd"), (3, 1, 64, "fwd")]),
        (LLAMA, {"seq": "64", "kv_seq": "99", "phase": "fwd"}, [(1, 64, 64, "fwd"), (16, 1, 99, "fwd")]),
        (LLAMA, {"seq": "1", "kv_seq": "8,9"}, [(16, 1, 8, "fwd"), (16, 1, 9, "fwd")]),
        (LLAMA, {"seq": "1", "kv_seq": "8", "phase": "bwd"}, [(16, 1, 8, "bwd")]),
        (LLAMA, {"phase": "bwd"}, [(2, 4096, 4096, "bwd")]),
        (BERT, {"phase": "fwd", "kv_seq": "77"}, [(1, 512, 77, "fwd")]),
    ],
)
def test_options_leave_decoding_one_token_forward(resolve, values, options, expected):
    assert [(case.batch, case.seq, case.kv_seq, case.phase) for case in cases(resolve(values, **options))] == expected


def test_options_replace_what_was_read(resolve):
    found = cases(resolve(GPT2 | {"dtype": "float8_e4m3fn"}, heads="5", head_dim="16", dtype="half", mask="none"))
    assert {(c.heads, c.kv_heads, c.scale, c.dtype, c.mask) for c in found} == {(5, 5, 0.25, "float16", "none")}


@pytest.mark.parametrize(
    ("values", "options", "said"),
    [
        (GEMMA3, {}, "head_dim is absent: the default of gemma3_text"),
        (GEMMA3, {}, "text_config.sliding_window"),
        (GEMMA3, {"device": "cpu"}, "the window hides none"),
        (GPT2, {"seq": "2k"}, "2048 tokens are more than the model's 1024"),
        (GPT2, {}, "choose with --dtype"),
        (LLAMA, {"seq": "1", "phase": "fwd,bwd"}, "Not in these cases: bwd at seq 1"),
        (LLAMA, {"seq": "1,64", "phase": "fwd,fwdbwd"}, "pass --phase fwdbwd without fwd"),
        (GPT2 | {"scale_attn_by_inverse_layer_idx": True}, {}, "Not in these cases: scale_attn_by_inverse_layer_idx"),
        (config("novel", attention_window=64), {}, "Not in these cases: attention_window is 64"),
        (config("novel"), {}, "not known here"),
        (config("novel", layer_types=["linear_attention", "full_attention"]), {}, "layers of type linear_attention"),
    ],
)
def test_sources_and_assumptions_are_said(resolve, values, options, said):
    assert said in "\n".join(resolve(values, **options).remarks)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            config("deepseek_v3", kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128),
            "MLA.*--head-dim 192 --value-dim 128",
        ),
        (config("t5", is_encoder_decoder=True), "encoder-decoder"),
        (config("novel", layer_types=["mamba"]), "no mask here fits"),
        ({"text_config": {"model_type": "novel", "hidden_size": 64}}, "none of num_attention_heads"),
        (LLAMA | {"num_key_value_heads": [4, 8]}, r"num_key_value_heads is \[4, 8\]"),
        (LLAMA | {"num_attention_heads": 12}, "no multiple"),
        (LLAMA | {"torch_dtype": "float64"}, "torch_dtype.*--dtype"),
        ("{", "not valid JSON"),
        ("[]", "not a JSON object"),
    ],
)
def test_what_cannot_be_expressed_is_refused(resolve, values, message):
    with pytest.raises(InputError, match=message):
        resolve(values)


def test_a_model_runs(box):
    box.write("tiny.json", json.dumps({"model_type": "bert", "hidden_size": 32, "num_attention_heads": 2}))
    outcome = box.compare(*box.plugin("fine"), "--model", "tiny.json", "--seq", "16")
    rows = outcome.table[["scenario", "head_dim", "phase", "status"]].to_numpy().tolist()
    assert sorted(rows) == [["tiny", 16, "fwd", "ok"], ["tiny", 16, "fwdbwd", "unsupported"]]
    assert "num_attention_heads" in outcome.err


def test_a_models_sinks_are_said_to_be_left_out_only_while_they_are(resolve):
    assert "pass --sinks true" in "".join(resolve(config("gpt_oss")).remarks)
    with_sinks = resolve(config("gpt_oss"), sinks="true")
    assert all(case.sinks for case in cases(with_sinks))
    assert "Not in these cases" not in "".join(with_sinks.remarks)
