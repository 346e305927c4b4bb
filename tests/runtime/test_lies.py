"""Plugins whose times would flatter them."""

import pytest

from support import SMALL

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


@pytest.mark.parametrize("name", LIARS)
def test_it_gets_no_time(box, name):
    source, reason = LIARS[name]
    row = box.compare(*box.plugin(name, source), *SMALL).rows.loc[name]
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
    ("key", "load", "ms"),
    [
        *((key, "rested", 5) for key in ("q.tobytes()", "v.sum()", "k[-1, -1, -1].tobytes()")),
        ("v.sum()", "sustained", 5),
        *(("v.sum()", load, 80) for load in ("rested", "sustained")),  # a long call makes a short queue
    ],
)
def test_a_cache_keyed_by_content_is_never_hit_by_a_timed_call(box, key, load, ms):
    source = f"""
        import time
        kept = dict()
        def run(q, k, v):
            key = {key}
            if key not in kept:
                time.sleep({ms} / 1000)
                kept[key] = attention(q, k, v)
            return kept[key]
    """
    case = ("--heads", "1", "--seq", "1", "--kv-seq", "512")
    row = box.compare(*box.plugin("memo", source), *case, "--load", load).rows.loc["memo"]
    assert row.status == "ok"
    assert min(row.time_low_ms, row.wall_ms) >= ms  # a sleep is never short
    assert row[["queued_ms"]].isna().all()
    assert "repeated calls are too fast" in row.warnings


def test_a_slow_spell_that_ends_before_the_queue_is_not_taken_for_a_cache(box):
    source = """
        import time
        last, is_over = None, False
        def run(q, k, v):
            global last, is_over
            is_over, last = is_over or last == q.tobytes(), q.tobytes()
            time.sleep(0.001 if is_over else 0.02)
            return attention(q, k, v)
    """
    row = box.compare(*box.plugin("honest", source), "--heads=1", "--seq=8").rows.loc["honest"]
    assert row.time_ms >= 20
    assert row.queued_ms >= 1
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
            return compiled(q, k, v, 1 if next(calls) < 5 else 2)
    """
    outcome = box.compare(*box.plugin("late", source), *SMALL)
    assert "compiled during timing" in outcome.rows.warnings["late"]
    assert "warning: late: compiled during timing" in outcome.err
