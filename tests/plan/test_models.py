"""How `--model` reads a decoder or an encoder. The expected values follow the modelling code of transformers."""

import json

import pytest
from model_configs import BERT, DEEPSEEK, GPT2, LLAMA, cases, config, distinct, remarks, resolve

from attnbench.errors import InputError

QWEN = config("qwen2", num_key_value_heads=2, sliding_window=512, num_hidden_layers=24, max_window_layers=21)
FALCON = config("falcon", multi_query=True, num_kv_heads=8)
GEMMA3 = {
    "model_type": "gemma3",
    "torch_dtype": "bfloat16",
    "text_config": {"hidden_size": 2560, "sliding_window": 1024},
}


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
    "gpt-oss": (config("gpt_oss"), ["causal", "window:128"], {"sinks": True, "kv_heads": 8, "head_dim": 64}),
    "modernbert": (config("modernbert", local_attention=128), ["band:64:64", "none"], {}),
    "modernbert, all global": (config("modernbert", global_attn_every_n_layers=1), ["none"], {}),
    "gemma3 as an encoder": (
        config("gemma3_text", use_bidirectional_attention=True, sliding_window=512),
        ["band:256:256", "none"],
        {},
    ),
    "a decoder made bidirectional": (config("gemma2", is_causal=False, sliding_window=9), ["band:9:9", "none"], {}),
    "hubert": (config("hubert"), ["none"], {}),
    "unknown, for CTC": (config("novel", architectures=["NovelForCTC"]), ["none"], {}),
    "siglip": ({"model_type": "siglip", "text_config": {}}, ["none"], {"heads": 12, "head_dim": 64, "seq": 64}),
    "siglip's images": ({"model_type": "siglip_vision_model", "image_size": 384}, ["none"], {"seq": 576}),
    "vit": (config("vit", image_size=224, patch_size=16), ["none"], {"seq": 197}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_read_as_its_code_reads_it(family):
    values, masks, expected = FAMILIES[family]
    found = cases(resolve(values))
    assert sorted({str(case.mask) for case in found}) == masks
    assert sum(not case.packed for case in found) == len(masks) * (2 if "none" in masks else 3)
    for case in found:
        assert {name: getattr(case, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("rope", "scale"),
    [
        ({}, 0.07216878),
        ({"rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 1.0}}, 0.13523378),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 40, "mscale_all_dim": 0.707}}, 0.11472139),
        ({"rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 0}}, 0.07216878),
    ],
)
def test_latent_attention_has_two_shapes_and_one_scale(rope, scale):
    scenario = resolve(DEEPSEEK | rope)
    assert distinct(scenario, "seq heads kv_heads head_dim value_dim latent page_size") == {
        (4096, 128, 128, 192, 128, False, None),
        (2048, 128, 128, 192, 128, False, None),
        (1, 128, 1, 576, 512, True, None),
        (1, 128, 1, 576, 512, True, 64),
    }
    assert all(case.scale == pytest.approx(scale) for case in cases(scenario))
    assert "Not in these cases" not in remarks(scenario)


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        ({"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8, "type": "float"}}, "fp8"),
        ({"quant_method": "modelopt", "quantization": {"kv_cache_quant_algo": "FP8"}}, "fp8"),
        ({"quant_method": "modelopt", "kv_cache_quant_algo": "NVFP4"}, None),
        ({"quant_method": "fp8", "kv_cache_scheme": None}, None),
    ],
)
def test_only_what_reads_a_quantised_cache_has_it(settings, stored):
    assert distinct(resolve(LLAMA | {"quantization_config": settings}), "seq page_size phase dtype kv_dtype") == {
        (4096, None, "fwd", "bfloat16", None),
        (4096, None, "fwdbwd", "bfloat16", None),
        (1, None, "fwd", "bfloat16", stored),
        (1, 64, "fwd", "bfloat16", stored),
        (2048, 64, "fwd", "bfloat16", stored),
    }


MIXED = {
    "num_key_value_heads": 4,
    "head_dim": 64,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
}


@pytest.mark.parametrize(
    ("model_type", "values", "sliding", "full"),
    [
        ("gemma4_text", {"num_global_key_value_heads": 2}, (16, 4, 64), (16, 4, 512)),
        ("gemma4_text", {"num_global_key_value_heads": 2, "attention_k_eq_v": True}, (16, 4, 64), (16, 2, 512)),
        ("gemma4_text", {"per_layer_config": {"01": {"head_dim": 96}}}, (16, 4, 64), (16, 4, 96)),
        ("gemma4_text", {"per_layer_config": {}, "use_bidirectional_attention": "vision"}, (16, 4, 64), (16, 4, 64)),
        ("laguna", {"num_attention_heads_per_layer": [24, 12]}, (24, 4, 64), (12, 4, 64)),
        (
            "step3p5",
            {"attention_other_setting": {"attention_type": "sliding_attention", "num_attention_heads": 24}},
            (24, 4, 64),
            (16, 4, 64),
        ),
        ("mimo_v2_flash", {}, (16, 8, 64), (16, 4, 64)),
        ("mimo_v2_flash", {"swa_num_key_value_heads": 16, "swa_head_dim": 32}, (16, 16, 32), (16, 4, 64)),
    ],
)
def test_each_kind_of_layer_has_its_own_shape(model_type, values, sliding, full):
    scenario = resolve(config(model_type) | MIXED | values)
    assert distinct(scenario, "mask heads kv_heads head_dim") == {("window:8", *sliding), ("causal", *full)}


def test_sinks_may_be_in_some_layers_only():
    assert distinct(resolve(config("mimo_v2_flash") | MIXED), "mask sinks") == {("window:8", True), ("causal", False)}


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
        (BERT | {"attention_probs_dropout_prob": 0.2}, {"top_k": "8"}, "Not in these cases: dropout of 0.2"),
        (DEEPSEEK | {"index_topk": 2048}, {}, "Not in these cases: the indexer that selects the keys"),
        (LLAMA | {"quantization_config": {"kv_cache_scheme": {"type": "int", "num_bits": 8}}}, {}, "quantised to int8"),
        (config("novel", layer_types=["linear_attention", "full_attention"]), {}, "layers of type linear_attention"),
    ],
)
def test_sources_and_assumptions_are_said(values, options, said):
    assert said in remarks(resolve(values, **options))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (config("novel", layer_types=["mamba"]), "no built-in mask fits"),
        ({"text_config": {"model_type": "novel", "hidden_size": 64}}, "none of num_attention_heads"),
        (LLAMA | {"num_key_value_heads": [4, 8]}, r"num_key_value_heads is \[4, 8\]"),
        (LLAMA | {"num_attention_heads": 12}, "not a multiple"),
        (LLAMA | {"torch_dtype": "float64"}, "torch_dtype.*--dtype"),
        ({"model_type": "mamba2", "num_heads": 128, "head_dim": 64}, "mamba2 has no attention"),
        ({"d_model": 768, "n_layer": 24, "ssm_cfg": {}}, "may have no attention"),
        (config("novel", kv_lora_rank=512), "no qk_nope_head_dim"),
        (DEEPSEEK | {"rope_scaling": {"type": "yarn", "mscale_all_dim": 1, "factor": "40"}}, "rope_scaling.factor"),
        (LLAMA | {"per_layer_config": {"last": {}}}, "a layer's number"),
        (LLAMA | {"per_layer_config": {"0": {"head_dim": 0}}}, "per_layer_config.0.head_dim is 0"),
        (LLAMA | {"num_attention_heads_per_layer": 4}, "a list is needed"),
        ("{", "not valid JSON"),
        ("[]", "not a JSON object"),
    ],
)
def test_what_cannot_be_expressed_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        resolve(values)


@pytest.mark.parametrize(
    ("model_type", "values"),
    [
        *((name, {}) for name in ("gemma3n_text", "modernbert", "mimo_v2_flash")),
        ("qwen2_moe", {"use_sliding_window": True, "max_window_layers": 5}),
    ],
)
def test_without_layer_types_the_layers_are_counted_as_transformers_lists_them(model_type, values):
    import transformers

    saved = json.loads(transformers.AutoConfig.for_model(model_type, **values).to_json_string())
    kinds = saved.pop("layer_types")
    entries = resolve(saved, phase="fwdbwd").entries
    full = sum(entry.calls for entry in entries if entry.case.mask.kind in ("causal", "none"))
    assert (full, sum(entry.calls for entry in entries)) == (kinds.count("full_attention"), len(kinds))


def test_paligemma_decodes_although_its_prompt_is_bidirectional():
    text = config("gemma", use_bidirectional_attention=True)
    assert (1, "causal") in distinct(resolve({"model_type": "paligemma", "text_config": text}), "seq mask")


def test_a_detector_is_not_read_as_its_text_encoder():
    with pytest.raises(InputError, match="detector"):
        resolve({"is_encoder_decoder": True, "num_queries": 900, "text_config": config("bert")})


@pytest.mark.parametrize(
    ("values", "tokens"),
    [({"model_type": "videomae", "num_frames": 16, "tubelet_size": 2}, 1568), ({"num_register_tokens": 4}, 201)],
)
def test_frames_and_registers_are_tokens(values, tokens):
    assert distinct(resolve(config("vit", image_size=224, patch_size=16) | values), "seq") == {(tokens,)}


def test_a_model_runs(box):
    box.write("tiny.json", json.dumps({"model_type": "bert", "hidden_size": 32, "num_attention_heads": 2}))
    outcome = box.compare(*box.plugin("fine"), "--model", "tiny.json", "--seq", "16")
    rows = outcome.table[["scenario", "head_dim", "phase", "status"]].to_numpy().tolist()
    assert sorted(rows) == [["tiny", 16, "fwd", "ok"], ["tiny", 16, "fwdbwd", "unsupported"]]
    assert "num_attention_heads" in outcome.err


V4 = config("deepseek_v4", num_attention_heads=64, num_key_value_heads=1, head_dim=512, sliding_window=128)


@pytest.mark.parametrize("model_type", ["deepseek_v4", "novel"])
def test_layers_with_compressed_keys_are_never_read_as_causal(model_type):
    found = resolve(V4 | {"model_type": model_type, "compress_ratios": [0, 0, 4, 128], "num_hidden_layers": 4})
    assert distinct(found, "mask sinks") == {("window:128", model_type == "deepseek_v4")}
    assert "Not in these cases: the model also has layers of type compressed_attention" in remarks(found)


@pytest.mark.parametrize(
    "values",
    [V4, V4 | {"compress_ratios": [128, 4, 0], "num_hidden_layers": 2}, config("nystromformer"), config("informer")],
)
def test_a_model_without_a_layer_of_plain_attention_is_refused(values):
    with pytest.raises(InputError, match=r"compressed_attention|does not compute exact softmax"):
        resolve(values)


@pytest.mark.parametrize(
    ("model_type", "settings", "said"),
    [
        ("big_bird", {"attention_type": "block_sparse"}, "attention_type"),
        ("qwen4_exp_text", {"indexer_compress_ratio": 4}, "indexer_compress_ratio"),
        ("minimax_m3_vl_text", {"index_topk_blocks": 16}, "index_topk_blocks"),
        ("hrm_text", {"prefix_lm": True}, "prefix_lm"),
        ("mpt", {"attn_config": {"attn_uses_sequence_id": True}}, "attn_uses_sequence_id"),
        ("gemma4_audio", {"attention_logit_cap": 50.0}, "attention_logit_cap"),
        ("gemma4_audio", {"attention_context_left": 13}, "attention_context_left"),
        ("jamba", {"attn_layer_period": 8}, "attn_layer_period"),
        ("novel", {"full_attention_interval": 4}, "full_attention_interval"),
        ("sam_vision_model", {"use_rel_pos": True}, "use_rel_pos"),
        ("granite_swa", {}, "the model has attention sinks"),
        ("zamba2", {}, "the model scales its scores"),
    ],
)
def test_a_setting_that_changes_attention_is_not_passed_over(model_type, settings, said):
    assert f"Not in these cases: {said}" in remarks(resolve(config(model_type, **settings)))


@pytest.mark.parametrize("model_type", ["deepseek_v32", "glm_moe_dsa"])
def test_a_model_with_an_indexer_selects_latent_keys_in_every_workload(model_type):
    found = resolve(config(model_type, layer_types=["indexed_attention"], index_topk=512))
    assert distinct(found, "top_k latent kv_heads head_dim value_dim") == {(512, True, 1, 576, 512)}
    assert distinct(found, "phase page_size") == {("fwd", None), ("fwdbwd", None), ("fwd", 64)}


def test_only_training_has_the_configs_dropout():
    assert distinct(resolve(GPT2 | {"attn_pdrop": 0.1}), "phase dropout") == {("fwd", 0), ("fwdbwd", 0.1)}
    assert distinct(resolve(GPT2 | {"attn_pdrop": 0.1}, dropout="0"), "phase dropout") == {("fwd", 0), ("fwdbwd", 0)}


def test_a_key_that_only_sounds_like_attention_gets_no_remark():
    harmless = {"hc_sinkhorn_iters": 20, "decoder_sparse_step": 1, "compress": 2, "attention_bias": True}
    assert "Not in these cases" not in remarks(resolve(LLAMA | harmless))
