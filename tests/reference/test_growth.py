"""The reference's work follows the visible keys. These tests count scores and tiles, and never read a clock."""

import math

import numpy as np
import pytest

from attnbench.operators.softmax.diagnosis.mistakes import indexing_mistakes, mask_mistakes
from attnbench.operators.softmax.diagnosis.serving_mistakes import request_mistakes
from attnbench.operators.softmax.inputs.drawing import edge_inputs, random_inputs
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.sample import sample
from attnbench.operators.softmax.reference.tiles import Part, tiles
from attnbench.problem.case import flattened
from attnbench.reference.arrays import Arrays, TorchArrays
from support import make_case

MASKS = [
    *("none", "causal", "causal-top-left", "window:5", "band:3:7", "gap:4", "prefix-lm:9", "padding:7:0:20"),
    *("documents:6", "documents:3:8:1:bidirectional", "prefix-action:8:8:4:pad=0-3"),
]
LOCAL = [
    *("documents:16", "documents:9:40:bidirectional", "window:16", "band:8:24", "padding:16"),
    "prefix-action:16:{blocks}:16",
]


def local_case(mask, tokens, **values):
    return make_case(seq=tokens, mask=mask.format(blocks=tokens // 16 - 1), **values)


def tile_sizes(case, tile_elements=Arrays.tile_elements):
    arrays, case = Arrays(), flattened(case)
    arrays.tile_elements = tile_elements
    found = tiles(arrays, case, Part.whole(case))
    return [len(tile.batch) * len(tile.heads) * len(tile.rows) * sum(map(len, tile.keys)) for tile in found]


def dense_mask(case):
    shape = (case.batch, case.heads, case.seq, case.kv_seq)
    return np.broadcast_to(case.mask.visible(*np.ix_(*map(range, shape))), shape)


@pytest.mark.parametrize("mask", LOCAL)
def test_four_times_the_tokens_cost_four_times_the_scores(mask):
    short, long = (sum(tile_sizes(local_case(mask, tokens))) for tokens in (10_240, 40_960))
    assert long <= 4.1 * short
    assert long <= 2 * 40_960 * 256


def test_a_window_within_long_requests_is_linear_too():
    assert sum(tile_sizes(make_case(requests="2q20000_q9000s30000", mask="window:16"))) <= 2 * 49_000 * 256


@pytest.mark.parametrize(
    ("mask", "pairs"), [("causal", 8192 * 8193 // 2), ("window:1024", 8192 * 1024 - 1024 * 1023 // 2)]
)
def test_wide_masks_waste_few_scores(mask, pairs):
    assert pairs <= sum(tile_sizes(make_case(heads=1, seq=8192, mask=mask))) <= 1.3 * pairs


@pytest.mark.parametrize("mask", [*LOCAL, "none", "causal", "window:4096", "documents:3000"])
@pytest.mark.parametrize(("batch", "heads", "tokens"), [(1, 1, 1024), (1, 8, 32_768), (8, 32, 4096)])
def test_a_gpus_tiles_are_few_and_fit(mask, batch, heads, tokens):
    full = TorchArrays.tile_elements
    sizes = tile_sizes(local_case(mask, tokens, batch=batch, heads=heads, head_dim=64), full)
    assert max(sizes) <= full
    assert len(sizes) <= math.ceil(sum(sizes) / (full / 16))


def test_a_long_case_with_few_visible_keys_is_checked_whole():
    assert sample(local_case("documents:16", 40_960), 1e8) == []
    assert sample(local_case("causal", 40_960), 1e8)


@pytest.mark.parametrize("mask", MASKS)
def test_the_tiles_of_a_mask_and_of_its_mistakes_hold_each_visible_pair_once(mask):
    arrays = Arrays()
    arrays.tile_elements = 1024
    cases = [make_case(batch=2, heads=1, seq=seq, kv_seq=40, head_dim=2, mask=mask) for seq in (13, 47)]
    cases += [one.case for case in cases for one in (*mask_mistakes(case), *indexing_mistakes(arrays, case))]
    if mask in ("none", "causal", "window:5"):
        packed = flattened(make_case(heads=1, requests="3q2s3_q30s41_2q20", head_dim=2, mask=mask))
        cases += [packed, *(one.case for one in request_mistakes(arrays, packed))]
    for case in cases:
        covered = np.zeros((case.batch, case.heads, case.seq, case.kv_seq), int)
        for tile in tiles(arrays, case, Part.whole(case)):
            indices = tile.indices(arrays)
            covered[tuple(indices)] += tile.seen(indices)
        assert (covered == dense_mask(case)).all()


@pytest.mark.parametrize("mask", MASKS)
def test_narrow_tiles_give_the_dense_result(arrays, mask):
    case = make_case(batch=3, seq=44, kv_seq=40, mask=mask, phase="fwdbwd", bias="full", bias_gradient=True)
    edges = edge_inputs(arrays, case, 0)["q"]
    arrays.tile_elements = 2048
    np.testing.assert_array_equal(edge_inputs(arrays, case, 0)["q"], edges)

    answer = attend(arrays, case, inputs := random_inputs(arrays, case, 0))
    q, k, v, dout, bias = (np.asarray(inputs[name]).astype("f8") for name in ("q", "k", "v", "dout", "bias"))
    seen = dense_mask(case)
    p = np.exp(q @ k.mT * case.scale + bias) * seen
    p /= p.sum(-1, keepdims=True).clip(1e-300)
    dp = dout @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdims=True))
    dense = {"out": p @ v, "dq": ds @ k * case.scale, "dk": ds.mT @ q * case.scale, "dv": p.mT @ dout, "dbias": ds}
    for name, value in dense.items():
        np.testing.assert_allclose(answer.values[name], value, atol=1e-12, err_msg=name)
    assert answer.visible_pairs == seen.sum()
    np.testing.assert_array_equal(answer.keys_seen, seen.any(2))
