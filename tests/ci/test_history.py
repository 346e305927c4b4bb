"""The history of each case by commit, in a report of several runs."""

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.report.figures import figure_specs, one_figure
from attnbench.analysis.report.records import Records
from stored_rows import make_row


def at(commit, committed, measured, backend="mine", **cells):
    days = {"committed_at": f"2026-01-0{committed}T00:00:00Z", "started_at": f"2026-02-0{measured}T00:00:00Z"}
    return make_row(backend, commit=commit * 40, **days, **cells)


def drawn(rows, figure="history"):
    summary = Summary(rows)
    specs = figure_specs(summary, Records(summary), figure).values()
    return [record for spec in specs for record in spec["vconcat"][0]["vconcat"][0]["data"]["values"]]


def test_commits_are_drawn_in_their_own_order_with_the_latest_run_of_each():
    rows = [
        at("c", 3, 1, ms=3.0, mean_error=0.1),
        at("a", 1, 2, "mine@main", ms=1.0, environment='{"revision": "main"}'),
        at("b", 2, 3, ms=9.0),
        at("b", 2, 4, ms=2.0),
        at("d", 4, 5, status="wrong"),
        *(at("f", 1, day, "rival") for day in (1, 2)),
    ]
    points = sorted(drawn(rows), key=lambda record: record["commit_order"])
    assert [(it["series"], it["commit"], it.get("time_ms")) for it in points] == [
        ("mine", "aaaaaaa", 1.0),
        ("mine", "bbbbbbb", 2.0),
        ("mine", "ccccccc", 3.0),
        ("mine", "ddddddd", None),
    ]
    assert b">wrong<" in one_figure(Summary(rows), "history", "svg")
    assert not drawn(rows, "accuracy")  # a superseded row is in no other figure


def test_commits_of_one_second_are_drawn_by_their_ancestry():
    rows = [at("b", 1, 1, commit_rank=1), at("a", 1, 2, commit_rank=0)]
    assert [it["commit"][0] for it in sorted(drawn(rows), key=lambda it: it["commit_order"])] == ["a", "b"]


def test_runs_on_different_devices_make_no_history():
    assert not drawn([at("a", 1, 1), at("b", 2, 2, device="A100")])
