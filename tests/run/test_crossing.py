"""The cases that cross several things, and the search."""

import itertools
import random
import re
import shlex

import pytest

from attnbench.run.conformance.crossing import Crossing
from attnbench.run.conformance.examination import MOST_CROSSED
from attnbench.run.conformance.suite import suite
from attnbench.run.conformance.table import tables
from attnbench.runtime.devices import find_device

SUITE = [case for cases in suite({}, find_device("cpu")).values() for case in cases]
MILD = ("--logit-gain=1", "--logit-shift=0", "--value-outlier=0")
ONE_LAYOUT = ("--memory-layout=contiguous",)
FRAGILE = """
    import attnbench
    FEATURES = ("softcap",)
    def prepare(case):
        if case.needs_gradients or case.dtype != "float32" or case.mask.kind not in ("none", "causal"):
            raise attnbench.Unsupported("only the basics")
        seen = attnbench.dense_mask(case)
        def run(q, k, v):
            if BUG == "strides" and case.head_dim == 256:
                q = q.ravel(order="K").reshape(q.shape)
            scores = q @ k.repeat(case.group, 1).swapaxes(2, 3) * case.scale
            if (cap := case.softcap) and not (BUG == "cap" and case.group > 1):
                scores = cap * np.tanh(scores / cap)
            visible = np.tri(case.seq, case.kv_seq, dtype=bool) if BUG == "top-left" and case.mask != "none" else seen
            scores = np.where(visible, scores, -1e30)
            weights = np.exp(scores - scores.max(-1, keepdims=True)) * visible
            out = weights @ v.repeat(case.group, 1) / weights.sum(-1, keepdims=True).clip(1e-30)
            return out * (2 if BUG == "rare" and case.kv_seq % 32 == 30 else 1)
        return run
"""


@pytest.fixture(scope="module")
def cases():
    return Crossing(SUITE, {}).covering(random.Random(0), 1000)


def test_a_cascade_meets_each_feature_and_selected_keys_fill_several_tiles():
    sharing = [case for case in SUITE if case.shared_prefix]
    assert all(any(getattr(case, name) for case in sharing) for name in ("lse", "sinks", "softcap", "alibi"))
    assert any(case.mask.kind == "window" and case.kv_seq - case.mask.window < case.shared_prefix for case in sharing)
    assert max(case.top_k or 0 for case in SUITE) > 1024


def test_a_few_cases_hold_every_pair_of_edge_values(cases):
    assert len(cases) <= MOST_CROSSED
    traits = {
        "mask": lambda case: case.mask.kind,
        "logits": lambda case: (case.logit_gain, case.logit_shift),
        "strides": lambda case: case.memory_layout,
        "head_dim": lambda case: case.head_dim,
        "one query": lambda case: case.q_lens[0] == 1,
        "one head": lambda case: case.heads == 1,
        "phase": lambda case: case.phase,
        "dtype": lambda case: case.dtype,
        "feature": lambda case: (bool(case.softcap), case.alibi, case.sinks, case.lse),
    }
    for (first, one), (second, other) in itertools.combinations(traits.items(), 2):
        among = [case for case in cases if case.dtype != "fp8"] if second == "dtype" else cases
        possible = set(itertools.product(map(one, among), map(other, among)))
        assert {(one(case), other(case)) for case in among} == possible, (first, second)
    assert {case.memory_layout for case in cases} == {
        "contiguous",
        "bshd",
        "bhsd",
        "sliced",
        "unaligned",
        "fused",
        "strided",
    }
    assert {case.page_size for case in cases} == {None, 1, 64}


def test_each_partial_tile_meets_far_logits_and_a_backward_pass_with_each_mask_and_dtype(cases):
    far = [case for case in cases if case.logit_shift == -120 and case.needs_gradients and not case.softcap]
    for length in (64, 65, 192):
        own = [case for case in far if case.q_lens[0] == case.kv_lens[0] == length]
        assert {case.mask.kind for case in own} >= {"causal", "window"}
        assert {case.dtype for case in own} >= {"float16", "bfloat16"}


def test_each_large_axis_meets_each_storage_and_dtype_and_no_other_large_axis(cases):
    axes = {
        "keys": lambda case: case.kv_seq > 4096,
        "queries": lambda case: case.seq > 1024,
        "blocks": lambda case: case.batch * case.heads >= 1024,
    }
    assert all(sum(is_large(case) for is_large in axes.values()) <= 1 for case in cases)
    for name, is_large in axes.items():
        own = list(filter(is_large, cases))
        assert {case.dtype for case in own} == {"float16", "bfloat16", "float32", "fp8"}, name
        assert {case.kv_dtype for case in own} == {None, "fp8"}, name
        assert {case.phase for case in own} == {"fwd", "fwdbwd"}, name
    long_rows = [case for case in cases if axes["keys"](case) and case.mask.kind in ("none", "causal", "prefix-lm")]
    assert any(case.kv_dtype and case.page_size for case in long_rows)
    assert any(case.dtype == "float16" and case.value_outlier for case in long_rows)


def test_options_that_fix_a_length_leave_out_the_large_cases():
    overrides = {"seq": [512]}
    passed = [case for own in suite(overrides, find_device("cpu")).values() for case in own]
    crossed = Crossing(passed, overrides).covering(random.Random(0), 1000)
    assert max(case.batch * case.heads for case in [*passed, *crossed]) <= 8


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("passed", [SUITE, [case for case in SUITE if case.phase == "fwd" and not case.packed]])
def test_a_pair_is_tried_where_no_third_value_hides_its_faults(passed, seed):
    cases = Crossing(passed, {}).covering(random.Random(seed), 1000)

    def holds_every_pair(first, second, among):
        def values(name, cases):
            return [case.mask.kind if name == "mask" else getattr(case, name) for case in cases]

        plain = [case for case in cases if not case.packed]
        wanted = set(itertools.product(values(first, plain), values(second, plain)))
        return wanted <= set(zip(values(first, among), values(second, among), strict=True))

    long = [case for case in cases if case.q_lens[0] > 1]
    mild = [case for case in long if abs(case.logit_shift) < 1000]
    assert holds_every_pair("mask", "logit_shift", long)
    assert holds_every_pair("mask", "head_dim", mild)
    for other in ("head_dim", "dtype", "mask", "softcap"):
        assert holds_every_pair("memory_layout", other, [case for case in mild if case.kv_heads > 1]), other


def test_only_values_that_passed_alone_are_crossed_and_options_hold():
    passed = [case for case in SUITE if case.phase == "fwd" and case.dtype == "float32" and not case.packed]
    crossing = Crossing(passed, {"head_dim": [24]})
    cases = [*crossing.covering(random.Random(0), 80), *itertools.islice(crossing.drawn(random.Random(0)), 50)]
    assert {(case.phase, case.dtype, case.packed, case.head_dim) for case in cases} == {("fwd", "float32", False, 24)}


def test_a_seed_decides_the_search():
    crossing = Crossing(SUITE, {})
    first, again, other = (list(itertools.islice(crossing.drawn(random.Random(n)), 20)) for n in (1, 1, 2))
    assert first == again != other


def smallest_command(outcome):
    assert outcome.code == 1
    return re.search(r"Smallest failure of \w+: (.*)\n +attnbench (.*)", outcome.out).groups()


@pytest.mark.parametrize(
    ("bug", "narrow", "parts"),
    [
        ("strides", ["--seq=16", "--kv-seq=16", "--mask=none", *MILD], ["--head-dim 256", "--memory-layout "]),
        (
            "cap",
            ["--seq=16", "--kv-seq=16", "--mask=none", "--head-dim=8", *MILD, *ONE_LAYOUT],
            ["--softcap", "--heads 2 --kv-heads 1"],
        ),
    ],
)
def test_a_fault_that_needs_two_things_is_found_and_comes_with_its_command(box, bug, narrow, parts):
    outcome = box.run("check", *box.plugin("fragile", f"    BUG = {bug!r}{FRAGILE}"), "--device=cpu", *narrow)
    assert re.findall(r"^(.*?)  +WRONG$", outcome.out, re.MULTILINE) == ["combinations"]
    assert "fragile: wrong on batch" in outcome.err
    _, command = smallest_command(outcome)
    assert all(part in command for part in parts)
    assert "fragile: wrong" in box.run(*shlex.split(command)).out


def test_shrinking_keeps_the_cause_and_the_counts_add_up(box):
    plugin = box.plugin("fragile", f"    BUG = 'top-left'{FRAGILE}")
    outcome = box.run(
        "check", *plugin, "--device=cpu", "--batch=1", "--heads=1", "--head-dim=16", "--mask=causal", *MILD, *ONE_LAYOUT
    )
    reason, _ = smallest_command(outcome)
    assert reason.startswith("the other causal alignment: top-left")
    failed = int(re.search(r"(\d+) failed", outcome.out)[1])
    assert outcome.err.count("fragile: wrong on") == failed


def test_a_search_finds_what_the_suite_passes(box):
    options = (
        *box.plugin("fragile", f"    BUG = 'rare'{FRAGILE}"),
        "--device=cpu",
        "--heads=1",
        "--head-dim=8",
        "--batch=1",
        *MILD,
        *ONE_LAYOUT,
    )
    outcome = box.run("check", *options, "--search=1", "--seed=4")  # among its first draws, however slow the machine
    assert re.findall(r"^(.*?)  +WRONG$", outcome.out, re.MULTILINE) == ["search"]
    assert smallest_command(outcome)[0].startswith("out is 2 times")


def test_a_topic_that_was_cut_short_says_so():
    row = {"status": "ok", "phase": "fwd", "repeatable": True, "ignores_hidden_nan": None}
    (table,) = tables({"mine": {"whole": [row], "begun": [row, None], "later": [None]}}, {}, 100)
    assert [line[1] for line in table[1:4]] == ["ok", "ok (partial)", "not run"]


def test_nan_in_hidden_keys_is_reported_and_fails_nobody(box):
    source = """
        def prepare(case):
            n = case.mask.lengths[0]
            def run(q, k, v):
                return attention(q, k[:, :, :n], v[:, :, :n]) + (v[:, :, -1:] * 0 if READS else 0)
            return run
    """
    plugins = [
        word
        for name, reads in (("reads", 1), ("skips", 0))
        for word in box.plugin(name, f"        READS = {reads}{source}")
    ]
    narrow = (
        "--mask=padding:5",
        "--seq=8",
        "--kv-seq=8",
        "--phase=fwd",
        "--dtype=float32",
        "--kv-heads=2",
        "--heads=2",
        "--head-dim=8",
        *MILD,
        *ONE_LAYOUT,
    )
    outcome = box.run("check", *plugins, "--device=cpu", *narrow)
    assert outcome.code == 0
    assert re.search(r"ignores hidden NaN +no +yes", outcome.out)
