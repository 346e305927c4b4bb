"""`--trace`: traces of the real profiler, and small logs whose steps are worked out by hand."""

import gzip
import json

import pytest

from attnbench.errors import InputError
from attnbench.plan.sources import CaseSource
from attnbench.plan.traces import events

HEADS = {"heads": [2], "head_dim": [16]}


def read(path, overrides=None, seed=0, **options):
    return CaseSource(trace=path, overrides=overrides or {}, **options).resolve("cpu", "float32", seed)[1]


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    import torch
    from torch.nn.functional import scaled_dot_product_attention as sdpa

    q, k = torch.randn(2, 8, 4, 16, requires_grad=True).transpose(1, 2), torch.randn(2, 2, 12, 16)
    with torch.profiler.profile(record_shapes=True) as profiler:
        for _ in range(2):
            sdpa(q, k, k, is_causal=True, scale=0.3, enable_gqa=True).sum().backward()
        with torch.no_grad(), torch.autocast("cpu"):
            sdpa(q, k, k, torch.ones(8, 12, dtype=torch.bool), enable_gqa=True)
        sdpa(q, q, q[..., :8]), sdpa(q, q, q[..., :8]).sum().backward()  # the math kernel
        sdpa(*[k.double()] * 3)
    profiler.export_chrome_trace(str(path := tmp_path_factory.mktemp("trace") / "trace.json"))
    return path


def test_a_profiler_trace_gives_its_calls_and_says_what_it_assumed(trace, tmp_path, monkeypatch):
    monkeypatch.setattr(events, "_CHUNK", 1000)
    monkeypatch.setattr(events, "_LONGEST_EVENT", 4000)
    (packed := tmp_path / "trace.json.gz").write_bytes(gzip.compress(trace.read_bytes()))
    workload = read(packed)
    names = ("kv_heads", "kv_seq", "value_dim", "dtype", "mask", "phase", "scale", "memory_layout")
    assert {tuple(getattr(entry.case, name) for name in names): entry.calls for entry in workload.entries} == {
        (2, 12, 16, "float32", "causal-top-left", "fwdbwd", 0.3, "bshd"): 2,
        (2, 12, 16, "bfloat16", "causal", "fwd", 0.25, "bshd"): 1,
        (4, 8, 8, "float32", "none", "fwd", 0.25, "bshd"): 1,
        (4, 8, 8, "float32", "none", "fwdbwd", 0.25, "bshd"): 1,
    }
    assert "taken to be causal" in (said := " ".join(workload.remarks))
    assert "Left out 1 call: its q is double" in said


def test_a_frozen_call_takes_no_backward_pass_and_a_kernels_bias_is_a_bias(tmp_path):
    import torch
    from torch.nn.functional import scaled_dot_product_attention as sdpa

    frozen, trained = torch.randn(1, 2, 8, 16), torch.randn(1, 2, 8, 16, requires_grad=True)
    with torch.profiler.profile(record_shapes=True) as profiler:
        sdpa(frozen, frozen, frozen)
        sdpa(trained, trained, trained, is_causal=True).sum().backward()
        sdpa(frozen, frozen, frozen)
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*[frozen] * 3, attn_mask=torch.randn(1, 2, 8, 8))
    profiler.export_chrome_trace(str(path := tmp_path / "trace.json"))
    found = {(str(one.case.mask), one.case.bias, one.case.phase): one.calls for one in read(path).entries}
    assert found == {("none", None, "fwd"): 2, ("causal", None, "fwdbwd"): 1, ("none", "heads", "fwd"): 1}


def test_a_log_is_not_replayed_on_an_encoder(tmp_path):
    (log := tmp_path / "log.csv").write_text("timestamp,ContextTokens,GeneratedTokens\n0,5,2\n")
    (tmp_path / "config.json").write_text('{"model_type": "bert", "num_attention_heads": 2, "hidden_size": 32}')
    with pytest.raises(InputError, match="decoder-only"):
        read(log, model=str(tmp_path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: gzip.compress(data)[:-200], "cut short"),
        (lambda data: data.replace(b"Input Dims", b"x"), "record_shapes=True"),
        (lambda data: data.replace(b"scaled_dot", b"x"), "no call of SDPA"),
        (lambda data: b"", "neither a profiler trace nor a log"),
        (lambda data: b"timestamp,ContextTokens,GeneratedTokens\n0,5,2\n1,many,2\n", "request 2 has 'many'"),
        (lambda data: b"timestamp,ContextTokens,GeneratedTokens\n0,5,2\n", "Add --model"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(trace, tmp_path, change, cause):
    (path := tmp_path / "trace").write_bytes(change(trace.read_bytes()))
    with pytest.raises(InputError, match=cause):
        read(path)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffTIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 18:17:03.95,10,4\r\n2023-11-16 18:17:04,3,2\r\n",
        "Timestamp;Model;Request tokens;Response tokens\n5,05;a;3;2\n5;a;10;4\n6;a;7;0\n",
        '{"timestamp": 0, "input_length": 10, "output_length": 4}\n'
        '{"timestamp": 50, "input_length": 3, "output_length": 2}',
    ],
)
def test_each_format_of_log_is_replayed_step_by_step(tmp_path, text):
    (path := tmp_path / "log").write_text(text)
    entries = read(path, HEADS, token_budget=8).entries
    steps = ["q8", "q2s10", "q3_q1s11", "q1s4_q1s12", "q1s13"]
    assert {entry.case.requests: entry.calls for entry in entries} == dict.fromkeys(steps, 1)
    assert all(entry.case.page_size for entry in entries)


def test_a_sample_keeps_a_long_logs_work_and_follows_the_seed(tmp_path):
    requests = [(n / 10, 50 + n * 37 % 400, 2 + n * 11 % 60) for n in range(2000)]
    lines = ["timestamp,Request tokens,Response tokens", *(",".join(map(str, one)) for one in requests)]
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    config = {"model_type": "llama", "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 3}
    (model := tmp_path / "config.json").write_text(json.dumps(config))
    entries = read(path, model=str(model)).entries
    scores = 0
    for entry in entries:
        for queries, keys in zip(entry.case.q_lens, entry.case.kv_lens, strict=True):
            scores += entry.calls * sum(range(keys - queries + 1, keys + 1))
    expected = 3 * sum(sum(range(prompt + output)) for _, prompt, output in requests)
    assert scores == pytest.approx(expected, rel=0.1)
    assert len(entries) <= 12
    assert entries == read(path, model=str(model)).entries != read(path, model=str(model), seed=1).entries
