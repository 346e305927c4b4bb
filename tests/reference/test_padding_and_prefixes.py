"""Left padding, and requests that share the pages of a prefix."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from attnbench import kit
from attnbench.errors import InputError
from attnbench.problem.case import operator_of
from attnbench.reference.arrays import Arrays
from in_process import case_of, fault_of, plugin_of
from support import expect

SHARING = {"requests": "q3s40_q1s32_2q1s50", "page_size": 16, "shared_prefix": 32}


def test_left_padding_is_causal_over_the_last_keys():
    seen = case_of(seq=3, kv_seq=4, mask="left-padding:2:4").mask.visible(*np.ix_(range(2), [0], range(3), range(4)))
    assert [" ".join("".join(map(str, row)) for row in rows) for rows in seen[:, 0] * 1] == [
        "0000 0010 0011",
        "1100 1110 1111",
    ]


def test_a_variable_length_kernel_serves_left_padding_through_the_kit():
    def prepare(case):
        cut = kit.segments(case)

        def varlen(q, k, v):
            parts = zip(q.split(cut.q_lens), k.split(cut.kv_lens), v.split(cut.kv_lens), strict=True)
            heads_first = ([x.transpose(0, 1) for x in part] for part in parts)
            outs = [
                sdpa(q, k, v, torch.ones(q.shape[1], k.shape[1]).tril(k.shape[1] - q.shape[1]) > 0, enable_gqa=True)
                for q, k, v in heads_first
            ]
            return torch.cat(outs, 1).transpose(0, 1)

        run = kit.on_packed_tokens(case, varlen)
        return lambda *qkv: run(*(x.transpose(1, 2) for x in qkv)).transpose(1, 2)

    assert fault_of(plugin_of(prepare), case_of(mask="left-padding:13:45", kv_seq=50, phase="fwdbwd")) is None


def test_one_key_too_much_padding_is_named():
    seen = (torch.ones(40, 40).tril() > 0) & (torch.arange(40) > torch.tensor([10, 15]).view(2, 1, 1, 1))
    plugin = plugin_of(lambda case: lambda q, k, v: sdpa(q, k, v, seen, enable_gqa=True))
    assert fault_of(plugin, case_of(mask="left-padding:30:25")).startswith("the number of real keys is off by -1")


def test_padding_on_the_wrong_side_is_named():
    seen = (torch.ones(40, 40).tril() > 0) & (torch.arange(40) < torch.tensor([40, 25]).view(2, 1, 1, 1))
    plugin = plugin_of(lambda case: lambda q, k, v: sdpa(q, k, v, seen, enable_gqa=True))
    assert fault_of(plugin, case_of(mask="left-padding:40:25")).startswith("the padding taken to be on the right")


def test_a_shared_prefix_is_stored_once_and_its_bytes_count_once():
    shared, apart = case_of(**SHARING), case_of(**SHARING | {"shared_prefix": None})
    assert len({pages[:2] for pages in shared.page_table}) == 1
    assert apart.page_count - shared.page_count == 3 * 2
    works = [operator_of(case).work(case, expect(Arrays(), case, "random", 0)) for case in (apart, shared)]
    assert works[0].flops == works[1].flops
    assert works[0].moved_bytes - works[1].moved_bytes == 3 * 32 * 2 * 2 * 16 * 4


@pytest.mark.parametrize(
    "values", [{"logit_gain": 32.0, "mask": "window:9"}, {"latent": True, "value_dim": 8, "kv_dtype": "fp8"}], ids=str
)
def test_a_paged_kernel_is_right_on_a_shared_prefix(arrays, values):
    assert fault_of("torch-naive", case_of(**SHARING, **values), arrays) is None


def test_flex_finds_a_shared_slot_in_every_request():
    case = case_of(requests="q2s70_q1s64_q1s130", page_size=64, shared_prefix=64, alibi=True)
    assert fault_of("torch-flex", case, compile="off") is None


@pytest.mark.parametrize(("copies", "cause"), [(0, "left out"), (2, "counted twice")])
def test_a_cascades_mistakes_are_named(copies, cause):
    def prepare(case):
        def request(q, k, v, pages):
            k, v = (x[list(pages[:2] * copies + pages[2:])].transpose(0, 1).flatten(1, 2) for x in (k, v))
            return sdpa(q, k, v, enable_gqa=True)

        return lambda q, k, v: torch.cat(
            [request(q[0, :, n : n + 1], k, v, pages) for n, pages in enumerate(case.page_table)], 1
        )[None]

    case = case_of(**SHARING | {"requests": "q1s48_q1s64"})
    assert fault_of(plugin_of(prepare), case).startswith(f"the shared prefix {cause}")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"page_size": None}, "Add --page-size"),
        ({"shared_prefix": 48}, "longer than a request, which has 32"),
        ({"shared_prefix": 24}, "multiple of the page size"),
    ],
)
def test_a_prefix_that_cannot_be_shared_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        case_of(**SHARING | values)
