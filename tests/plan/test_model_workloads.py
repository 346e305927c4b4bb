"""What `--model` runs a model on, and how options change that. `--tp` follows vLLM."""

import json

import pytest
from model_configs import BERT, DEEPSEEK, GPT2, LLAMA, cases, config, distinct, remarks, resolve

import attnbench
from attnbench.errors import InputError
from stored_rows import invoke

FP8_CACHE = LLAMA | {"quantization_config": {"kv_cache_scheme": {"num_bits": 8, "type": "float"}}}


def dense(scenario):
    return [case for case in cases(scenario) if not case.packed]


def test_a_window_of_w_sees_w_keys_and_a_gpu_gets_lengths_beyond_it():
    for case in dense(resolve(config("mistral", sliding_window=4096))):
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
def test_options_leave_decoding_one_token_forward(values, options, expected):
    assert [(case.batch, case.seq, case.kv_seq, case.phase) for case in dense(resolve(values, **options))] == expected


def test_options_replace_what_was_read():
    found = cases(resolve(GPT2 | {"dtype": "float8_e4m3fn"}, heads="5", head_dim="16", dtype="half", mask="none"))
    assert {(c.heads, c.kv_heads, c.scale, c.dtype, c.mask) for c in found} == {(5, 5, 0.25, "float16", "none")}


def test_a_decoder_is_served_from_pages_within_its_length():
    served = [case for case in cases(resolve(GPT2)) if case.packed]
    assert [(case.page_size, case.batch, case.seq, case.kv_seq) for case in served] == [
        (64, 32, 1, 1024),
        (64, 33, 256, 1024),
    ]
    assert distinct(resolve(BERT), "packed") == distinct(resolve(GPT2, requests="none"), "packed") == {(False,)}


def test_a_cpu_serves_when_it_is_asked_to():
    assert "Not in these cases: serving, as this is a CPU" in remarks(resolve(LLAMA, "cpu"))
    assert any(case.requests for case in cases(resolve(LLAMA, "cpu", page_size="16")))


@pytest.mark.parametrize("values", [LLAMA, FP8_CACHE, DEEPSEEK], ids=["plain", "fp8", "latent"])
@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        ({"batch": "2"}, "serving"),
        ({"seq": "64"}, "serving"),
        ({"kv_seq": "64"}, "serving"),
        ({"phase": "fwdbwd"}, "serving"),
        ({"bias": "heads"}, "serving"),
        ({"mask": "documents:64"}, "serving"),
        ({"mask": "causal,documents:64"}, "some of serving"),
        ({"page_size": "16"}, "training"),
        ({"dtype": "fp8"}, "training"),
        ({"kv_dtype": "fp8"}, "training"),
        ({"dtype": "float32"}, None),
        ({"mask": "none"}, None),
    ],
)
def test_a_workload_that_cannot_take_an_option_is_left_out(values, options, left_out):
    scenario = resolve(values, **options)
    said = remarks(scenario)
    assert f"Not in these cases: {left_out}," in said if left_out else "Not in these cases" not in said
    assert any(case.requests for case in cases(scenario)) == (left_out != "serving")


def test_a_latent_cache_that_cannot_take_an_option_is_left_out():
    scenario = resolve(DEEPSEEK, head_dim="64")
    assert distinct(scenario, "latent") == {(False,)}
    assert "Not in these cases: decoding, since latent attention" in remarks(scenario)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (LLAMA, {}, {("q512_3q1s99", 64, "fwd", False)}),
        (LLAMA, {"page_size": "16,none"}, {("q512_3q1s99", 16, "fwd", False), ("q512_3q1s99", None, "fwd", False)}),
        (FP8_CACHE, {"phase": "fwdbwd"}, {("q512_3q1s99", None, "fwdbwd", False)}),
        (BERT, {}, {("q512_3q1s99", None, "fwd", False)}),
        (DEEPSEEK, {}, {("q512", None, "fwd", False), ("3q1s99", 64, "fwd", True)}),
    ],
)
def test_requests_replace_the_workloads(values, options, expected):
    assert distinct(resolve(values, requests="q512_3q1s99", **options), "requests page_size phase latent") == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"requests": "q8", "batch": "2"}, "Remove --batch"),
        ({"page_size": "16", "phase": "bwd"}, "no backward pass. Use --phase fwd"),
        ({"kv_heads": "3"}, "multiple of kv_heads"),
        ({"tp": 3}, "--tp 3 does not divide its 16 heads.*Choose from: 1, 2, 4, 8, 16"),
        ({"tp": 32}, "does not divide"),
        ({"tp": 0}, "whole number from 1"),
        ({"tp": "2"}, "whole number from 1"),
    ],
)
def test_options_that_leave_no_case_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        resolve(LLAMA, **options)


@pytest.mark.parametrize(
    ("values", "tp", "expected"),
    [(LLAMA, 1, {(16, 4)}), (LLAMA, 2, {(8, 2)}), (LLAMA, 8, {(2, 1)}), (DEEPSEEK, 8, {(16, 16), (16, 1)})],
)
def test_tp_gives_one_gpus_heads_at_their_own_size(values, tp, expected):
    assert distinct(resolve(values, tp=tp), "heads kv_heads") == expected
    assert distinct(resolve(values, tp=tp), "head_dim scale") == distinct(resolve(values), "head_dim scale")


def test_tp_must_suit_the_kv_heads_too():
    with pytest.raises(InputError, match="24 heads and 4 KV heads"):
        resolve(LLAMA | {"num_attention_heads": 24, "head_dim": 64}, tp=6)


def test_tp_is_an_option_and_a_keyword(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    assert "4, replicated on 8 GPUs" in invoke("compare", "--model", tmp_path, "--tp", "8", "--dry-run").stderr
    with pytest.raises(ValueError, match="Add --model"):
        attnbench.compare(tp=2, device="cpu")
