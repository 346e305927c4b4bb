"""Requests, pages and FP8 as a case describes them."""

import itertools

import numpy as np
import pytest

import attnbench
from attnbench.errors import InputError
from attnbench.operators.grid import expand, parse_options
from attnbench.operators.softmax.work import least_traffic
from attnbench.plan.sources import CaseSource
from attnbench.problem.case import features_needed
from attnbench.problem.storage import slots


def case_of(**options):
    (case,) = expand([parse_options({name: [str(value)] for name, value in options.items()})], "bfloat16")
    return case


@pytest.mark.parametrize(
    ("spelling", "q_lens", "kv_lens"),
    [
        ("2q2k_32q1s1k", [2048] * 2 + [1] * 32, [2048] * 2 + [1024] * 32),
        ("Q4S1K", [4], [1024]),
        ("4q1s10-20", [1] * 4, [10, 13, 16, 20]),
        ("3q2s9-2", [2] * 3, [9, 5, 2]),
        ("64q1s1024-7135", [1] * 64, [1024 + 97 * n for n in range(64)]),
    ],
)
def test_the_spelling_gives_each_requests_lengths(spelling, q_lens, kv_lens):
    case = case_of(requests=spelling)
    assert (case.q_lens, case.kv_lens) == (tuple(q_lens), tuple(kv_lens))
    assert (case.batch, case.seq, case.kv_seq, case.mask) == (len(q_lens), max(q_lens), max(kv_lens), "causal")


def test_the_id_follows_the_lengths_and_not_their_spelling():
    assert case_of(requests="2q1s1k_q8").id == case_of(requests="q1s1024_1q1s1k_q8s8").id
    assert case_of(requests="q8_q4").id != case_of(requests="q4_q8").id
    assert case_of(page_size="none", kv_dtype="none", latent="false", requests="none").id == case_of().id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"requests": "q8_x3"}, "--requests: group 2, 'x3': write it as [COUNT]qLEN[sTOTAL]"),
        ({"requests": "q8__q8"}, "group 2, ''"),
        ({"requests": "q8s4"}, "Make it at least 8"),
        ({"requests": "0q8"}, "Give numbers from 1"),
        ({"requests": "q1s1k-2k"}, "Put a COUNT"),
        ({"requests": "999999999q1"}, "16,384 requests at most"),
        ({"requests": "q1s99999k"}, "16,777,216 keys at most"),
        ({"requests": "q8", "batch": 1}, "Remove --batch"),
        ({"requests": "q8", "kv_seq": 8}, "Remove --kv-seq"),
        ({"requests": "q8", "mask": "padding:3"}, "Put them in --requests"),
        ({"page_size": 16, "mask": "documents:3"}, "Put them in --requests"),
        ({"requests": "q8", "bias": "heads"}, "--bias is for dense batches"),
        ({"requests": "q8", "mask": "prefix-lm:3", "stop_gradient": True}, "--stop-gradient is for dense batches"),
        ({"page_size": 16, "phase": "fwdbwd"}, "no backward pass"),
        ({"page_size": 16, "seq": 9, "kv_seq": 8}, "Make --kv-seq at least 9"),
        ({"page_size": 1, "batch": 64, "seq": 1, "kv_seq": "128k"}, "Use larger pages"),
        ({"page_size": 16, "batch": 100_000}, "16,384 requests"),
        ({"dtype": "fp8", "phase": "bwd"}, "no backward pass"),
        ({"kv_dtype": "int4"}, "Choose from: fp8, none"),
        ({"latent": True, "value_dim": 128}, "Make --value-dim at most 64"),
    ],
)
def test_what_cannot_be_is_refused_with_a_remedy(options, message):
    with pytest.raises(InputError) as error:
        case_of(**options)
    assert message in str(error.value)


def test_requests_replace_a_scenarios_lengths():
    _, workload = CaseSource("default", overrides={"requests": ["q8_q1s9"]}).resolve("cuda", "bfloat16")
    assert {case.kv_lens for case in workload.cases} == {(8, 9)}


def test_a_result_file_with_requests_is_a_shape_list(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("batch,seq,kv_seq,requests,page_size\n2,8,9,q8_q1s9,4\n3,5,5,,\n")
    cases = CaseSource(shapes=path).resolve("cpu", "float32")[1].cases
    assert [(case.kv_lens, case.page_size, str(case.mask)) for case in cases] == [
        ((8, 9), 4, "causal"),
        ((5,) * 3, None, "none"),
    ]


@pytest.mark.parametrize(
    ("options", "needed"),
    [
        ({"requests": "q8"}, ["ragged"]),
        ({"page_size": 16, "kv_dtype": "fp8"}, ["paged", "fp8_kv"]),
        ({"dtype": "fp8", "kv_dtype": "fp8"}, ["fp8"]),
        ({"latent": True, "value_dim": 32}, ["latent"]),
    ],
)
def test_a_plugin_must_name_what_is_new(options, needed):
    assert features_needed(case_of(**options)) == needed


@pytest.mark.parametrize(
    ("mask", "sees"),
    [
        ("causal", lambda i, j, p: j <= p),
        ("none", lambda i, j, p: True),
        ("window:2", lambda i, j, p: p - 2 < j <= p),
        ("causal-top-left", lambda i, j, p: j <= i),
        ("prefix-lm:3", lambda i, j, p: j < 3 or j <= p),
    ],
)
def test_the_mask_applies_within_each_request(mask, sees):
    case, expected, positions = case_of(requests="q3_2q2s5_q1s4", mask=mask), np.zeros((8, 17), bool), []
    for (row, queries), (column, keys) in zip(
        [(0, 3), (3, 2), (5, 2), (7, 1)], [(0, 3), (3, 5), (8, 5), (13, 4)], strict=True
    ):
        positions += [column + i + keys - queries for i in range(queries)]
        for i, j in itertools.product(range(queries), range(keys)):
            expected[row + i, column + j] = sees(i, j, i + keys - queries)
    np.testing.assert_array_equal(attnbench.dense_mask(case), expected[None, None])
    assert case.mask.position(np.arange(8)).tolist() == positions
    assert (case.mask, case.mask.kind) == (mask, mask.partition(":")[0])


def test_a_flag_must_serve_every_request():
    assert case_of(requests="q1s9_q1s3").mask.same_as("none")
    assert not case_of(requests="q1s9_q2s3").mask.same_as("none")
    assert case_of(requests="q9_q3", mask="window:9").mask.same_as("causal-top-left")
    assert not case_of(requests="q9_q3s10", mask="window:9").mask.same_as("causal")


def test_pages_are_shuffled_and_some_are_spare():
    case = case_of(requests="q1s64_q1s65_q1", page_size=16)
    owned = [page for pages in case.page_table for page in pages]
    assert [len(pages) for pages in case.page_table] == [4, 5, 1]
    assert sorted(owned) == list(range(1, 11)) != owned
    assert slots(case, "BSHD")["k"].shape == (case.page_count, 16, 8, 64) == (12, 16, 8, 64)
    assert slots(case, "BHSD")["q"].shape == (1, 8, 3, 64)


@pytest.mark.parametrize(
    ("options", "nbytes"),
    [
        ({}, 2 * (3 * 64 + 3 * 64 + 130 * 64 + 130 * 64)),
        ({"kv_dtype": "fp8"}, 2 * (3 * 64 + 3 * 64) + 130 * 64 + 130 * 64),
        ({"dtype": "fp8"}, 3 * 64 + 2 * 3 * 64 + 130 * 64 + 130 * 64),
        ({"latent": True, "value_dim": 48}, 2 * (3 * 64 + 3 * 48 + 130 * 64)),
    ],
)
def test_traffic_counts_real_tokens_as_they_are_stored(options, nbytes):
    case = case_of(requests="q1s64_q1s65_q1", page_size=16, heads=1, **options)
    assert least_traffic(case, visible_keys=130, visible_pairs=130) == nbytes
