"""The verdict on ragged, paged, FP8 and latent cases, for kernels that read the stored tensors."""

import random

import numpy as np
import pytest
import torch

from attnbench.judge.transfer import Transfer
from attnbench.operators.registry import build_case
from attnbench.operators.softmax.diagnosis.causes import diagnose
from attnbench.operators.softmax.inputs.drawing import random_inputs
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.tiles import Part, tiles
from attnbench.problem.storage import input_slots, shared_bytes
from attnbench.reference.arrays import Arrays
from attnbench.runtime.devices import open_runtime
from serving_kernel import FP8, attention
from support import expect, make_case

MIXED = "q9_q1s37_q5s32_q1_2q2s17"


def case_of(**values):
    return build_case({"heads": 4, "kv_heads": 2, "head_dim": 16, "dtype": "float16", "requests": MIXED} | values)


def stored(arrays, case, inputs):
    """As torch reads the shared buffer's bytes."""
    memory = torch.zeros(shared_bytes(case), dtype=torch.uint8)
    Transfer(arrays, open_runtime("cpu"), case, memory.data_ptr(), "BSHD").write(inputs)
    found = {
        name: memory[slot.offset : slot.offset + slot.nbytes].view(getattr(torch, slot.dtype)).view(slot.shape)
        for name, slot in input_slots(case, "BSHD").items()
    }
    return found | ({"v": found["k"][..., : case.value_dim]} if case.latent else {})


def outputs_of(arrays, expectation, case, **how):
    out, lse = attention(case, **stored(arrays, case, expectation.inputs), **how)
    outputs = {"out": out.transpose(1, 2).float(), "lse": lse}
    return {name: outputs[name].numpy() if type(arrays) is Arrays else outputs[name] for name in expectation.outputs}


def nearness(expectation, outputs):
    return max(np.divide(*expectation.verdict(name, value)) for name, value in outputs.items())


def random_case(draw, dtype):
    groups = [
        (draw.choice([1, 1, 2, draw.randint(3, 40)]), draw.choice([0, 1, 15, 16, draw.randint(2, 400)])) for _ in "abc"
    ]
    requests = "_".join(f"{draw.choice([1, 1, 3])}q{q}s{q + more}" for q, more in groups[: draw.randint(1, 3)])
    sometimes = {"softcap": 5.0, "sinks": True, "alibi": True, "kv_dtype": "fp8", "logit_gain": 4.0, "scale": 0.3}
    latent = {"latent": True, "value_dim": 8} if draw.random() < 0.2 else {}
    return case_of(
        **{"requests": requests, "dtype": dtype, "lse": True, "head_dim": draw.choice([16, 64, 128]), **latent},
        page_size=draw.choice([None, 1, 16, 64]),
        mask=draw.choice(["causal", "causal", "none", f"window:{draw.randint(1, 60)}"]),
        **{name: value for name, value in sometimes.items() if draw.random() < 0.2},
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "fp8"])
@pytest.mark.slow
def test_right_kernels_pass_whether_or_not_they_split_the_keys(dtype):
    draw, arrays, worst = random.Random(dtype), Arrays(), []
    for seed in range(40):
        case = random_case(draw, dtype)
        for input_set in ("random", "edges"):
            expectation = expect(arrays, case, input_set, seed)
            for how in ({}, {"splits": 5, "p_scale": 256}):
                worst.append((nearness(expectation, outputs_of(arrays, expectation, case, **how)), seed, input_set))
    print(dtype, max(worst))
    assert max(worst)[0] < 1


@pytest.mark.parametrize(
    ("bug", "values", "cause"),
    [
        ("table ignored", {"page_size": 4}, "the page table ignored: the pool is read in order"),
        ("pages follow the first", {"page_size": 4}, "the page table ignored: the pages are taken to follow"),
        ("page off by one", {"page_size": 4, "kv_dtype": "fp8"}, "the page table off by one: -1"),
        ("last page whole", {"page_size": 16, "requests": "q1s37_q1s32_q1"}, "it reads slots that no request"),
        ("first page is 0", {"page_size": 16, "requests": "3q1s100-200"}, "it reads slots that no request"),
        (
            "last page whole",
            {"page_size": 16, "requests": "q1s31", "dtype": "fp8"},
            ("it reads slots", "the last page"),
        ),
        ("neighbour's length", {"page_size": 1, "requests": "3q1s20-40"}, "the length of a neighbouring request"),
        ("neighbour's length", {"requests": "q2s30_q1s9_q3s20"}, "the length of a neighbouring request"),
        ("sees earlier requests", {}, "keys leak between requests: each query sees the earlier requests"),
        ("one key early", {"dtype": "bfloat16"}, "keys leak between requests: each sees the last key"),
        ("top-left", {"page_size": 16}, "the other causal alignment: top-left"),
        ("wide window", {"mask": "window:8", "alibi": True}, "window off by +1"),
        ("k_scale ignored", {"kv_dtype": "fp8"}, "k_scale ignored"),
        ("v_scale ignored", {"dtype": "fp8", "page_size": 16}, "v_scale ignored"),
        ("scales swapped", {"kv_dtype": "fp8", "page_size": 16}, "k_scale and v_scale swapped"),
    ],
)
def test_the_usual_mistakes_are_named(arrays, bug, values, cause):
    case = case_of(**values)
    for input_set in ("random", "edges"):
        expectation = expect(arrays, case, input_set, 0)
        if nearness(expectation, outputs := outputs_of(arrays, expectation, case, bug=bug)) > 1:
            assert (diagnose(expectation, outputs)[0] or "").startswith(cause)
            return
    pytest.fail("it passed")


def test_a_wrong_row_is_placed_in_its_request():
    expectation = expect(Arrays(), case_of(), "random", 0)
    out = expectation.values["out"].copy()
    out[0, 1, 11] += 1
    assert diagnose(expectation, {"out": out})[1].endswith("(head 1, row 11, request 2)")


def test_ragged_gradients_are_those_of_each_request_alone(arrays):
    case = case_of(phase="fwdbwd", dtype="float32", mask="window:6", alibi=True, lse=True)
    inputs = random_inputs(arrays, case, 0)
    for arrays.tile_elements in (64, 1 << 20):
        whole, q, kv = attend(arrays, case, inputs).values, 0, 0
        for seq, kv_seq in zip(case.q_lens, case.kv_lens, strict=True):
            spans = dict.fromkeys(("k", "v", "dk", "dv"), slice(kv, kv + kv_seq))
            alone = case_of(
                requests=None, seq=seq, kv_seq=kv_seq, phase="fwdbwd", mask="window:6", alibi=True, lse=True
            )
            own = {name: x[:, :, spans.get(name, slice(q, q + seq))] for name, x in (inputs | whole).items()}
            for name, value in attend(arrays, alone, own).values.items():
                np.testing.assert_allclose(own[name], value, rtol=1e-10, atol=1e-12, err_msg=name)
            q, kv = q + seq, kv + kv_seq


def test_nothing_is_padded_to_the_longest_request():
    case = case_of(requests="q1s128k_255q1s1k", heads=8)
    rows = Part(range(1), range(2), range(256), 4)
    computed = sum(len(tile.heads) * len(tile.rows) * sum(map(len, tile.keys)) for tile in tiles(Arrays(), case, rows))
    assert computed <= 2 * 8 * (128 + 255) * 1024


def test_spare_slots_are_large_and_finite(arrays):
    case = case_of(page_size=16, requests="q1s17", kv_dtype="fp8")
    k = stored(arrays, case, random_inputs(arrays, case, 0))["k"].float()
    first, last = case.page_table[0]
    assert k[first].abs().max() < 32 and k[last, 0].abs().max() < 32
    assert set(torch.cat([k[0], k[-1], k[last, 1:]]).abs().unique().tolist()) == {256}


def test_rounding_to_fp8_is_torchs(arrays):
    values = torch.randn(100_000, generator=torch.Generator().manual_seed(0)) * torch.logspace(-4, 2, 100_000)
    ours = arrays.in_fp8(values.numpy() if type(arrays) is Arrays else values)
    np.testing.assert_array_equal(ours, values.to(FP8).float())


def test_a_quantised_cache_keeps_the_limit_of_its_queries():
    plain, cache, both = (
        expect(Arrays(), make_case(seq=64, head_dim=64, **values), "random", 0).limit("out")
        for values in ({"dtype": "bfloat16"}, {"dtype": "bfloat16", "kv_dtype": "fp8"}, {"dtype": "fp8"})
    )
    assert cache == pytest.approx(plain, rel=0.2)
    assert 2 * plain < both < 0.15
