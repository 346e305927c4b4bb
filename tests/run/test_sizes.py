"""`check` on faults that need a size or a partial tile, and its report on batch invariance."""

import re

import pytest

from attnbench.run.conformance.invariance import probe_cases
from support import ROOT, Sandbox, make_case

pytestmark = pytest.mark.slow
SOURCE = (ROOT / "tests/plugins/sized.py").read_text()
# No option names a size.
NARROW = ("--device=cpu", "--head-dim=8", "--mask=none", "--memory-layout=contiguous", "--logit-shift=0")
# For each fault: the cases that its plugin takes, to save time, and a pattern for its smallest failure.
FAULTS = {
    "tile_padding": (
        "case.dtype == 'bfloat16' and max(case.batch, case.seq, case.kv_seq) < 300",
        r"dq is NaN.*\n.* --kv-seq 64 ",
    ),
    "many_blocks": ("case.dtype == 'float32' and case.phase == 'fwd'", r"\n.* --batch \d{3,} |\n.* --heads \d{3} "),
    "short_row_index": ("case.dtype == 'float32' and case.phase == 'fwd'", r"\n.* --seq 8300 "),
    "fp8_scales_run_out": (
        "case.kv_dtype and max(case.batch, case.seq) < 300",
        r"\n.* --kv-seq 1\d{3} .*--kv-dtype fp8",
    ),
    "long_decoding": (
        "case.dtype == 'float32' and case.phase == 'fwd' and case.seq == 1",
        r"\n.* --seq 1 --kv-seq \d{3} ",
    ),
    "sum_overflows": ("case.dtype == 'float16' and case.phase == 'fwd'", r"\n.* --kv-seq 70000 "),
}
PAGED = """
    LAYOUT, FEATURES = "BSHD", ("ragged", "paged")
    def prepare(case):
        import attnbench
        if not case.page_size or max(case.q_lens) > 1:
            raise attnbench.Unsupported("only paged decoding")
        def run(q, k, v):
            out = np.empty_like(q)
            for n, (pages, length) in enumerate(zip(case.page_table, case.kv_lens)):
                cache = (x[list(pages)].reshape(1, -1, *x.shape[2:])[:, :length].swapaxes(1, 2) for x in (k, v))
                step = -1 if VARIES and case.batch == 1 else 1
                keys, values = (x[:, :, ::step].repeat(case.group, 1) for x in cache)
                out[0, n] = attention(q[:, n, :, None], keys, values)[0, :, 0]
            return out
        return run
"""


def taking(box, name, condition):
    guard = f"""
        unguarded = prepare
        def prepare(case):
            if case.logit_gain > 1 or not ({condition}):
                raise attnbench.Unsupported("not tried")
            return unguarded(case)
    """
    return box.write(f"{name}.py", SOURCE, guard)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("faulty"))
    return box.run("check", *(taking(box, name, taken) for name, (taken, _) in FAULTS.items()), *NARROW)


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_and_shrunk(faulty, name):
    assert faulty.code == 1
    assert re.search(rf"Smallest failure of {name}: .*({FAULTS[name][1]})", faulty.out), faulty.out


def test_none_is_blamed_on_a_cause_that_it_does_not_have(faulty):
    assert "kept from an earlier call" not in faulty.out


def test_batch_invariance_is_reported_and_fails_nobody(box):
    dense = [taking(box, name, "not case.kv_dtype") for name in ("splits_keys", "right")]
    paged = [box.plugin(f"paged{varies}", f"    VARIES = {varies}{PAGED}")[1] for varies in (1, 0)]
    plain = ("--dtype=float32", "--phase=fwd", "--logit-gain=1", "--value-outlier=0", "--heads=4")
    outcome = box.run("check", *dense, *paged, *NARROW, *plain)
    assert outcome.code == 0
    assert re.search(r"^repeatable +yes +yes +yes +yes", outcome.out, re.MULTILINE)
    assert re.search(r"^batch invariant +no +yes +no +yes", outcome.out, re.MULTILINE)
    assert "batch invariant: no, on batch 32, 4 heads, seq 1, KV length 2048" in outcome.out


@pytest.mark.parametrize(("seq", "kv_seq", "batch"), [(1, 2048, 32), (1, 8192, 8), (8192, 8192, 2)])
def test_given_lengths_are_kept_in_as_large_a_batch_as_stays_cheap(seq, kv_seq, batch):
    passed = [make_case(batch=2, heads=4, seq=seq, kv_seq=kv_seq)]
    (case,) = probe_cases(passed, {"seq": [seq], "kv_seq": [kv_seq]}, on_gpu=False)
    assert (case.batch, case.seq, case.kv_seq) == (batch, seq, kv_seq)


@pytest.mark.gpu
def test_on_a_gpu_a_graph_is_compared_with_eager_calls(box):
    source = """
        import torch
        FRAMEWORK = "torch"
        def run(q, k, v):
            order = (lambda x: x.flip(2)) if torch.cuda.is_current_stream_capturing() and VARIES else lambda x: x
            return (q @ order(k).mT * q.shape[-1] ** -0.5).softmax(-1) @ order(v)
    """
    plugins = [box.plugin(f"graph{varies}", f"        VARIES = {varies}{source}")[1] for varies in (1, 0)]
    plain = ("--dtype=float32", "--phase=fwd", "--heads=4", "--kv-heads=4", "--seq=128", "--kv-seq=128")
    outcome = box.run("check", *plugins, "--device=cuda", *NARROW[1:], *plain)
    assert outcome.code == 0
    assert re.search(r"^same bits in a graph +no +yes", outcome.out, re.MULTILINE)
