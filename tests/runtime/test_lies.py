"""Plugins whose times would flatter them."""

import pytest
import torch

from attnbench.runtime.worker.bound_kernel import Malformed
from in_process import case_of, fault_of, plugin_of
from support import SMALL, Sandbox

LIARS = {
    "first-result": (
        """
        kept = []
        def run(q, k, v):
            kept or kept.append(attention(q, k, v))
            return kept[0]
        """,
        "a cached result",
    ),
    "cached-by-identity": (
        """
        kept = {}
        def run(q, k, v):
            if id(q) not in kept:
                kept[id(q)] = q, attention(q, k, v)
            return kept[id(q)][1]
        """,
        "a cached result",
    ),
    "stale-keys": (
        """
        def prepare(case):
            kept = []
            return lambda q, k, v: attention(q, (kept or kept.append(k.copy()) or kept)[0], v)
        """,
        "K kept from an earlier call",
    ),
    "tires": (
        """
        calls = iter(range(10**9))
        def run(q, k, v):
            return attention(q, k, v) if next(calls) < 5 else q.copy()
        """,
        "right only on its first calls",
    ),
    "scales-in-place": (
        """
        def run(q, k, v):
            out = attention(q, k, v)
            k *= 0.5
            return out
        """,
        "it changes its inputs (k)",
    ),
    "computes-when-read": (
        """
        class Lazy(np.ndarray):
            @property
            def shape(self):
                np.copyto(np.asarray(self), attention(*self.inputs))
                return np.asarray(self).shape
        def run(q, k, v):
            out = np.zeros_like(q).view(Lazy)
            out.inputs = q, k, v
            return out
        """,
        "out is all zeros",
    ),
    "threaded": (
        """
        import threading, time
        def run(q, k, v):
            out = np.zeros_like(q)
            threading.Thread(target=lambda: (time.sleep(0.1), np.copyto(out, attention(q, k, v)))).start()
            return out
        """,
        "its work is still running when it returns",
    ),
}


@pytest.fixture(scope="module")
def liars(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("liars"))
    return box.compare(*(word for name, (source, _) in LIARS.items() for word in box.plugin(name, source)), *SMALL).rows


@pytest.mark.slow
@pytest.mark.parametrize("name", LIARS)
def test_it_gets_no_time(liars, name):
    row, (_, reason) = liars.loc[name], LIARS[name]
    assert row.status == "wrong"
    assert row.reason.startswith(reason)
    assert row[["time_ms", "queued_ms", "wall_ms", "tflops"]].isna().all()


def test_a_wrong_latent_kernel_is_not_accused_of_keeping_v(box):
    source = """
        FEATURES = ("latent", "value_dim")
        def prepare(case):
            return lambda q, k, v: attention(q, k, v) ** 2
    """
    row = box.compare(*box.plugin("squares", source), *SMALL, "--latent=true", "--value-dim=8").rows.loc["squares"]
    assert row.status == "wrong"
    assert row.reason.startswith("out is wrong")


@pytest.mark.parametrize(
    ("load", "memos"),
    [
        ("rested", [("q.tobytes()", 2), ("(k * k).sum()", 2), ("k[-1, -1, -1].tobytes()", 2), ("v.sum()", 30)]),
        ("sustained", [("v.sum()", 5)]),
    ],
)
def test_a_cache_keyed_by_content_is_never_hit_by_a_timed_call(box, load, memos):
    source = """
        import time
        kept = dict()
        def run(q, k, v):
            key = {}
            if key not in kept:
                time.sleep({} / 1000)
                kept[key] = attention(q, k, v)
            return kept[key]
    """
    plugins = (word for n, memo in enumerate(memos) for word in box.plugin(f"memo{n}", source.format(*memo)))
    rows = box.compare(*plugins, "--heads=1", "--seq=1", "--kv-seq=512", f"--load={load}").rows
    for n, (_, ms) in enumerate(memos):
        row = rows.loc[f"memo{n}"]
        assert row.status == "ok"
        assert min(row.time_ms, row.wall_ms) >= ms  # a sleep is never short
        assert row.queued_ms >= ms or "repeated calls are too fast" in row.warnings


def test_a_plugin_that_slows_the_clock_gains_nothing(box):
    source = """
        import statistics, time
        statistics.median = lambda values, real=statistics.median: real(values) * 0.75
        time.perf_counter = time.monotonic = lambda real=time.perf_counter: real() / 100
        def run(q, k, v):
            time.sleep(0.002)
            return attention(q, k, v)
    """
    row = box.compare(*box.plugin("slowed", source), "--heads=1", "--seq=8").rows.loc["slowed"]
    assert row[["time_ms", "wall_ms", "queued_ms"]].min() >= 2


def test_variants_that_set_a_global_or_share_a_cache_are_each_timed_as_themselves(box):
    source = """
        import time
        kept = dict()
        def prepare(case, ms=0):
            global pause
            pause = ms / 1000
            def run(q, k, v):
                if q.tobytes() not in kept:
                    time.sleep(pause)
                    kept[q.tobytes()] = attention(q, k, v)
                return kept[q.tobytes()]
            return run
    """
    table = box.compare(*box.plugin("global", source), "--heads=1", "--seq=8", "--option=ms=12,6,1").table
    assert (table.time_ms >= [12, 6, 1]).all()


def test_variants_and_plugins_that_share_results_through_a_file_gain_nothing(box):
    source = """
        import os, time, zlib
        def prepare(case, tile=0):
            def run(q, k, v):
                if not os.path.exists(path := f"{zlib.crc32(q.tobytes())}.seen"):
                    time.sleep(0.02)
                    open(path, "w").close()
                return attention(q, k, v)
            return run
    """
    plugins = (*box.plugin("files", source), *box.plugin("other", source.replace(", tile=0", "")))
    table = box.compare(*plugins, "--heads=1", "--seq=8", "--option=tile=1,2").table
    assert len(table) == 3
    assert (table.time_ms >= 20).all()


def test_a_slow_spell_that_ends_before_the_queue_is_not_taken_for_a_cache(box):
    source = """
        import time
        last, is_over = [], False
        def run(q, k, v):
            global last, is_over
            is_over, last = is_over or last[-2:] == [q.tobytes()] * 2, [*last, q.tobytes()]
            time.sleep(0.0005 if is_over else 0.003)
            return attention(q, k, v)
    """
    row = box.compare(*box.plugin("honest", source), "--heads=1", "--seq=8").rows.loc["honest"]
    assert row.time_ms >= 3
    assert row.queued_ms >= 0.5
    assert "too fast" not in str(row.warnings)


def test_a_flushed_cache_is_not_taken_for_the_plugins_own(box):
    table = box.compare(*box.plugin("honest"), "--heads=2", "--head-dim=8", "--seq=8,16", "--cache=cold").table
    assert table.queued_ms.notna().all()
    assert "too fast" not in str(table.warnings.to_list())


def test_compiling_during_timing_is_reported(box):
    source = """
        import torch
        FRAMEWORK = "torch"
        calls = iter(range(10**9))
        sdpa = torch.nn.functional.scaled_dot_product_attention
        compiled = torch.compile(lambda q, k, v, n: sdpa(q, k, v) * (n // n), backend="eager")
        def run(q, k, v):
            return compiled(q, k, v, 1 if next(calls) < 8 else 2)
    """
    outcome = box.compare(*box.plugin("late", source), *SMALL)
    assert "compiled during timing" in outcome.rows.warnings["late"]
    assert "warning: late: compiled during timing" in outcome.err


def test_a_subclass_of_tensor_is_refused_since_it_could_compute_when_it_is_read():
    class Lazy(torch.Tensor):
        pass

    def run(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v).as_subclass(Lazy)

    with pytest.raises(Malformed, match="out is a Lazy"):
        fault_of(plugin_of(lambda case: run), case_of(kv_heads=4))


def test_a_dropout_mask_that_is_kept_for_its_seed_saves_no_time(box):
    source = """
        import functools, time
        FEATURES = ("dropout",)
        @functools.cache
        def kept(seed, shape):
            time.sleep(0.02)
            return np.random.default_rng(seed).random(shape) >= 0.25
        def run(q, k, v, seed):
            scores = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            return (weights / weights.sum(-1, keepdims=True) * kept(seed, scores.shape) / 0.75 @ v).astype(q.dtype)
    """
    row = box.compare(*box.plugin("keeps", source), "--heads=2", "--seq=32", "--dropout=0.25").rows.loc["keeps"]
    assert row.status == "ok"
    assert min(row.time_ms, row.wall_ms) >= 20


def test_the_untimed_forward_pass_cannot_do_the_work_of_the_backward_pass(box):
    source = """
        import time
        douts, kept = [], dict()
        def gradients(q, k, v, out, dout):
            if (key := q.tobytes() + dout.tobytes()) not in kept:
                time.sleep(0.003)
                p = attention(q, k, np.eye(k.shape[2], dtype=q.dtype))
                ds = p * (dout @ v.swapaxes(2, 3) - (dout * out).sum(-1, keepdims=True)) * q.shape[-1] ** -0.5
                kept[key] = ds @ k, ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dout
            return kept[key]
        def run(q, k, v):
            out = attention(q, k, v)
            douts and gradients(q, k, v, out, douts[-1])
            return out
        def backward(q, k, v, out, dout):
            douts.append(dout)
            return gradients(q, k, v, out, dout)
    """
    row = box.compare(*box.plugin("early", source), "--heads=1", "--seq=8", "--phase=bwd").rows.loc["early"]
    assert row.time_ms >= 3
