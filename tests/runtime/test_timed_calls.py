"""Timed calls are judged, on inputs that change."""

ONCE = """
    def prepare(case, nth=0, tensor=0):
        calls = iter(range(10**9))
        def spoilt(arrays):
            if next(calls) == nth:
                arrays[tensor][0, -1, -1] *= 1.5
            return arrays
        def backward(q, k, v, out, dout):
            scores = q @ k.swapaxes(2, 3) * case.scale
            p = np.exp(scores - scores.max(-1, keepdims=True))
            p /= p.sum(-1, keepdims=True)
            ds = p * (dout @ v.swapaxes(2, 3) - (dout * out).sum(-1, keepdims=True)) * case.scale
            return spoilt([ds @ k, ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dout])
        return (attention, backward) if case.needs_gradients else lambda q, k, v: spoilt([attention(q, k, v)])[0]
"""
TINY = ("--heads=2", "--head-dim=8", "--seq=8")


def test_one_bad_row_in_one_call_is_enough(box):
    """The check makes five calls. After the first sample, each has a warm-up before it."""
    table = box.compare(*box.plugin("once", ONCE), *TINY, "--phase=fwd,bwd", "--option=nth=5,8,9,-1").table
    bad = table[table.variant != "nth=-1"]
    assert table[table.variant == "nth=-1"].status.to_list() == ["ok"] * 2
    assert bad.status.to_list() == ["wrong"] * 6
    assert bad.reason.str.startswith("right on some calls and wrong on others").all()
    assert bad.reason.str.contains(r"in 1 of 16 rows \(head 1, row 7\).* on timed call [13]$").all()
    assert bad.time_ms.isna().all()


def test_a_fault_that_shows_only_in_calls_back_to_back_is_found_at_the_end_of_a_queue(box):
    source = """
        seen = []
        def run(q, k, v):
            seen.append(q.tobytes())
            return attention(q, k, v) * (1 + (seen[-3:] == [q.tobytes()] * 3))
    """
    row = box.compare(*box.plugin("queued", source), *TINY).rows.loc["queued"]
    assert row.status == "wrong"
    assert "on timed call" in row.reason


def test_results_that_vary_within_the_limit_are_timed(box):
    source = """
        noise = np.random.default_rng(0)
        def run(q, k, v):
            return attention(q, k, v) * (1 + noise.uniform(-3e-6, 3e-6, q.shape)).astype(q.dtype)
    """
    assert box.compare(*box.plugin("noisy", source), *TINY).rows.status["noisy"] == "ok"


def test_a_backend_that_is_wrong_on_one_case_is_marked_in_the_ranking_of_another(box):
    source = "def run(q, k, v): return attention(q, k, v) * (2 if q.shape[2] == 9 else 1)"
    outcome = box.compare(*box.plugin("right"), *box.plugin("partly", source), "--heads=2", "--head-dim=8", "--seq=8,9")
    # Not the answer's footnote, which is there only if it happened to win or tie.
    assert ["partly" in line for line in outcome.out.splitlines() if "! wrong elsewhere" in line] == [True]
    box.run("report", "out.csv", "--where=seq=8", "--out=report.md")
    assert "wrong elsewhere" in (box.folder / "report.md").read_text()


def test_two_plugins_with_one_fault_do_not_bear_each_other_out(box):
    """A sample of the rows cannot judge dk. The cache is cold so that no warm-up reveals the change."""
    source = ONCE.replace("== nth", "> nth").replace("nth=0, tensor=0", "nth=5, tensor=1")
    plugins = *box.plugin("one", source), *box.plugin("other", source + "    # a copy")
    table = box.compare(*plugins, "--heads=1", "--head-dim=4", "--seq=520", "--phase=bwd", "--cache=cold").table
    assert table.status.to_list() == ["wrong"] * 2
    assert table.reason.str.contains(r"dk is wrong in 1 of 520 rows.* on timed call").all()
