"""The forms in which the built-in backends hand a mask to their kernels, against the masks' definitions."""

import runpy

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT, make_case

FORMS = runpy.run_path(ROOT / "backends/_masks.py")
SHAPES = st.fixed_dictionaries({"batch": st.integers(1, 3), "seq": st.integers(1, 12), "kv_seq": st.integers(1, 12)})


def visible(case):
    indices = np.ix_(range(case.batch), range(1), range(case.seq), range(case.kv_seq))
    return np.broadcast_to(case.mask.visible(*indices), (case.batch, 1, case.seq, case.kv_seq))[:, 0]


def spelt(kind, smallest, *endings):
    numbers = st.lists(st.integers(smallest, 14), min_size=1, max_size=4)
    return st.builds(lambda ns, end: ":".join([kind, *map(str, ns)]) + end, numbers, st.sampled_from(["", *endings]))


@given(SHAPES, spelt("documents", 1, ":bidirectional") | spelt("padding", 0))
def test_segments_and_key_ranges_see_what_the_mask_sees(shape, mask):
    case = make_case(**shape, mask=mask)
    cut = FORMS["segments"](case)
    assert (sum(cut.q_lens), sum(cut.kv_lens)) == (case.batch * case.seq, case.batch * case.kv_seq)
    packed = np.zeros((case.batch * case.seq, case.batch * case.kv_seq), bool)
    i = j = 0
    for queries, keys in zip(cut.q_lens, cut.kv_lens, strict=True):
        packed[i : i + queries, j : j + keys] = np.tri(queries, keys, keys - queries) if cut.causal else True
        i, j = i + queries, j + keys
    by_batch = np.einsum("bic,bij->bicj", np.eye(case.batch)[:, None].repeat(case.seq, 1), visible(case))
    np.testing.assert_array_equal(packed, by_batch.reshape(packed.shape))

    starts, ends = (np.reshape(keys, (case.batch, case.seq, 1)) for keys in FORMS["key_ranges"](case, cut))
    np.testing.assert_array_equal((starts <= np.arange(case.kv_seq)) & (np.arange(case.kv_seq) < ends), visible(case))


@given(SHAPES, st.sampled_from(["none", "causal", "window:1", "window:5", "window:99", "band:0:2", "band:3:0"]))
def test_a_band_sees_what_the_mask_sees(shape, mask):
    case = make_case(**shape, mask=mask)
    left, right = (np.inf if side is None else side for side in FORMS["band"](case))
    ahead = np.arange(case.kv_seq) - np.arange(case.kv_seq - case.seq, case.kv_seq)[:, None]
    np.testing.assert_array_equal((-left <= ahead) & (ahead <= right), visible(case)[0])
