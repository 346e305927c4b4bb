"""Workers are forks of one process that has imported their framework."""

TINY = ("--heads=2", "--head-dim=8", "--seq=8")
SPY = """
    import os, attnbench
    seen = hasattr(np, "left_by_a_plugin")
    np.left_by_a_plugin = True
    def run(q, k, v):
        attnbench.note(detail=f"{os.getppid()} {os.getpid()} {seen}")
        return attention(q, k, v)
"""


def test_workers_share_an_import_and_nothing_that_a_plugin_does_to_it(box):
    box.write("other/unused.py", "")
    backends = [word for name in "abc" for word in box.plugin(name, SPY)]
    rows = box.compare(*backends, *TINY, "--import-path=c=other").rows
    parents, workers, seen = zip(*rows.detail.sort_index().str.split(), strict=True)
    assert parents[0] == parents[1] != parents[2]  # another path could hold another build
    assert len(set(workers)) == 3
    assert set(seen) == {"False"}


def test_a_framework_that_cannot_be_imported_costs_its_own_rows_and_says_why(box):
    box.write("broken/numpy.py", "raise ImportError('libquadmath is missing')")
    rows = box.compare(*box.plugin("a"), *box.plugin("b"), *TINY, "--import-path=a=broken").rows
    assert rows.status.to_dict() == {"a": "unavailable", "b": "ok"}
    assert "libquadmath is missing" in rows.reason["a"]


def test_a_run_outlives_its_fork_server(box):
    source = """
        import os, signal
        def prepare(case):
            if not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(os.getppid(), signal.SIGKILL)
            if case.seq == 8:
                os.abort()
            return attention
        del run
    """
    table = box.compare(*box.plugin("a", source), "--heads=2", "--head-dim=8", "--seq=8,9").table
    assert table.status.to_list() == ["crashed", "ok"]
