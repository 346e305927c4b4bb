"""The forms in which the kit hands masks and pages to kernels, against the masks' definitions."""

import re
import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from attnbench import kit
from support import ROOT, make_case

SHAPES = st.fixed_dictionaries({"batch": st.integers(1, 3), "seq": st.integers(1, 12), "kv_seq": st.integers(1, 12)})


def visible(case):
    indices = np.ix_(range(case.batch), range(1), range(case.seq), range(case.kv_seq))
    return np.broadcast_to(case.mask.visible(*indices), (case.batch, 1, case.seq, case.kv_seq))[:, 0]


def spelt(kind, smallest, *endings):
    numbers = st.lists(st.integers(smallest, 14), min_size=1, max_size=4)
    return st.builds(lambda ns, end: ":".join([kind, *map(str, ns)]) + end, numbers, st.sampled_from(["", *endings]))


@given(SHAPES, spelt("documents", 1, ":bidirectional") | spelt("padding", 0) | spelt("left-padding", 0))
def test_segments_and_key_ranges_see_what_the_mask_sees(shape, mask):
    case = make_case(**shape, mask=mask)
    cut = kit.segments(case)
    assert (sum(cut.q_lens), sum(cut.kv_lens)) == (case.batch * case.seq, case.batch * case.kv_seq)
    packed = np.zeros((case.batch * case.seq, case.batch * case.kv_seq), bool)
    i = j = 0
    for queries, keys in zip(cut.q_lens, cut.kv_lens, strict=True):
        packed[i : i + queries, j : j + keys] = np.tri(queries, keys, keys - queries) if cut.causal else True
        i, j = i + queries, j + keys
    by_batch = np.einsum("bic,bij->bicj", np.eye(case.batch)[:, None].repeat(case.seq, 1), visible(case))
    np.testing.assert_array_equal(packed, by_batch.reshape(packed.shape))

    starts, ends = (np.reshape(keys, (case.batch, case.seq, 1)) for keys in kit.key_ranges(case, cut))
    np.testing.assert_array_equal((starts <= np.arange(case.kv_seq)) & (np.arange(case.kv_seq) < ends), visible(case))


@given(SHAPES, st.sampled_from(["none", "causal", "window:1", "window:5", "window:99", "band:0:2", "band:3:0"]))
def test_a_band_sees_what_the_mask_sees(shape, mask):
    case = make_case(**shape, mask=mask)
    left, right = (np.inf if side is None else side for side in kit.band(case))
    ahead = np.arange(case.kv_seq) - np.arange(case.kv_seq - case.seq, case.kv_seq)[:, None]
    np.testing.assert_array_equal((-left <= ahead) & (ahead <= right), visible(case)[0])


def test_requests_and_pages_are_found_where_the_case_has_them():
    case = make_case(requests="q2s5_q1s3", page_size=4, mask="window:3", batch=None, seq=None)
    (first, second), (third,) = case.page_table
    assert kit.page_table(case, width=3).tolist() == [[first, second, 0], [third, 0, 0]]
    pages, slots = kit.key_places(case)
    assert (pages.tolist(), slots.tolist()) == ([first] * 4 + [second] + [third] * 3, [0, 1, 2, 3, 0, 0, 1, 2])
    assert kit.query_positions(case).tolist() == [3, 4, 7]
    assert [keys.tolist() for keys in kit.key_spans(case)] == [[1, 2, 5], [4, 5, 8]]


def test_selected_blocks_are_listed_as_flex_lists_them():
    import torch
    from torch.nn.attention.flex_attention import create_block_mask

    case = make_case(batch=1, heads=2, seq=48, top_k=3, top_k_block=8, mask="causal", phase="fwdbwd")
    indices = torch.rand(1, 2, 6, 6, generator=torch.Generator().manual_seed(0)).argsort()[..., :3].int()
    is_selected = torch.zeros(1, 2, 6, 6, dtype=torch.bool).scatter(-1, indices.long(), True)
    wanted = create_block_mask(lambda b, h, i, j: is_selected[b, h, i // 8, j // 8] & (j <= i), 1, 2, 48, 48, "cpu", 8)
    _, *lists = kit.selected_blocks(case, kit.block_mask(case, 8, 8))(indices)
    names = [f"{kind}_{part}" for kind in ("kv", "full_kv", "q", "full_q") for part in ("num_blocks", "indices")]
    assert [x.tolist() for x in lists] == [getattr(wanted, name).tolist() for name in names]


def test_it_imports_with_the_standard_library_alone():
    script = "import sys; sys.path.append(sys.argv[1]); import attnbench; print(attnbench.kit.offsets([3, 2]))"
    assert subprocess.check_output([sys.executable, "-I", "-S", "-c", script, ROOT / "harness"]) == b"[0, 3, 5]\n"


def test_the_manual_has_each_public_name():
    assert set(kit.__all__) <= set(re.findall(r"`(\w+)", (ROOT / "docs/reference/kit.md").read_text()))
