"""The result file: its format, and resuming it."""

import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnbench.results.cells import from_cell, to_cell
from attnbench.results.columns import COLUMNS, key_of
from attnbench.results.reader import read_rows
from attnbench.results.store import Store, claim
from report_rows import STORED, written
from report_rows import row as made_up
from support import H200, ROOT, SMALL, make_case

CONTRACT = """schema scenario case_id backend variant status reason batch heads kv_heads seq kv_seq head_dim dtype mask
    phase time_ms time_low_ms time_high_ms samples timer queued_ms wall_ms setup_s flops tflops peak_mem_mib error
    error_limit kernels warnings vendor device driver framework versions seed started_at"""


def test_a_row_holds_the_contracts_columns_and_consistent_figures(box):
    outcome = box.compare(*box.plugin("fine"), "--seq", "64")
    assert set(CONTRACT.split()) <= set(outcome.table.columns)
    row = outcome.rows.loc["fine"]
    shape = ["batch", "heads", "kv_heads", "kv_seq", "head_dim", "dtype", "mask", "phase", "variant", "timer"]
    assert list(row[shape]) == [1, 8, 8, 64, 64, "float32", "none", "fwd", "default", "host"]
    assert row.flops == 8 * 64 * 64 * 4 * 64
    assert row.moved_bytes == 4 * 8 * 64 * 64 * 4
    assert row.tflops == pytest.approx(row.flops / row.time_ms / 1e9, rel=1e-4)
    assert 0 < row.time_low_ms <= row.time_ms <= row.time_high_ms
    assert row.samples >= 6
    assert 0 < row.error < row.error_limit < 1e-4
    assert row[["peak_mem_mib", "kernels", "reason", "clock_mhz"]].isna().all()


@pytest.mark.parametrize("path", [*STORED, *sorted(H200.glob("*.csv"))], ids=lambda path: "/".join(path.parts[-2:]))
def test_stored_results_open_whole_and_keep_their_case_ids(path):
    rows = read_rows(path)
    assert len(rows) == len(pd.read_csv(path))
    names = list(COLUMNS)[list(COLUMNS).index("batch") : list(COLUMNS).index("logit_gain") + 1]
    for row in (row for row in rows if not row["inputs"]):  # or the id follows a file, which is not stored
        assert make_case(**{name: row[name] for name in names if row[name] is not None}).id == row["case_id"]


def test_a_property_at_its_default_leaves_the_id_alone():
    plain = make_case(head_dim=16)
    assert make_case(head_dim=16, scale=0.25, value_dim=16, softcap=None, precision="strict").id == plain.id
    assert len({plain.id, *(make_case(head_dim=16, **{k: v}).id for k, v in [("scale", 0.5), ("lse", True)])}) == 3


@given(st.sampled_from(["reason", "comment"]), st.text(min_size=1) | st.text("'=+-@ \ta", min_size=2))
def test_text_survives_a_cell_and_is_never_a_formula(column, text):
    cell = to_cell(column, text + "x")
    assert from_cell(column, cell) == text + "x"
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))


def test_a_plugins_text_stays_text(box):
    source = """
        import attnbench
        def prepare(case):
            raise attnbench.Unsupported('=SUM(A1) [bold]x[/nope] \\x1b[2J "a",\\nb')
    """
    outcome = box.compare(*box.plugin("rude", source), *SMALL)
    assert outcome.rows.reason["rude"] == """'=SUM(A1) [bold]x[/nope]  [2J "a", b"""
    assert "[bold]x[/nope]" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err


def test_an_existing_file_is_replaced_only_when_asked(box):
    box.write("out.csv", "precious")
    arguments = (*box.plugin("fine"), *SMALL)
    for extra, message in (((), "exists"), (("--resume",), "not a result CSV")):
        outcome = box.compare(*arguments, *extra)
        assert (outcome.code, outcome.csv.read_text()) == (2, "precious")
        assert message in outcome.err
    assert box.compare(*arguments, "--overwrite").rows.status["fine"] == "ok"


def test_resume_adds_what_is_missing_and_keeps_all_else(box):
    arguments = (*box.plugin("fine"), *box.plugin("off", "def run(q, k, v): return q"), *SMALL)
    path = box.compare(*arguments).csv
    annotated = pd.read_csv(path, dtype=str).assign(comment="mine")
    annotated.to_csv(path, index=False)
    with path.open("a") as file:
        file.write("1,custom,c12")  # torn
    table = box.compare(*arguments, "--resume", "--seq", "48,20").table
    assert len(table) == 4
    pd.testing.assert_frame_equal(pd.read_csv(path, dtype=str)[:2], annotated)

    outcome = box.compare(*arguments, "--resume", "--load", "sustained")
    assert len(outcome.table) == 6
    assert "rested" not in outcome.out
    assert list(box.compare(*arguments, "--resume", "--cache", "cold").table.cache[6:]) == ["cold"] * 2


@pytest.mark.parametrize("change", ["plugin", "helper", "library", "card", "seed"])
def test_resume_refuses_a_changed_set_up(box, change):
    box.write("site/lib.py", "__version__ = '1.0'")
    box.write("helper/__init__.py", "")
    arguments = (*box.plugin("fine", "import lib, helper"), *SMALL, "--import-path", "fine=site")
    path = box.compare(*arguments).csv
    if change == "card":
        with path.open() as file:
            path.write_text(path.read_text().replace(next(csv.DictReader(file))["device"], "Other"))
    elif change != "seed":
        with (
            box.folder / {"plugin": "fine.py", "helper": "helper/__init__.py", "library": "site/lib.py"}[change]
        ).open("a") as file:
            file.write("\n__version__ = '2.0'\n" if change == "library" else "\n# edited\n")
    before = path.read_bytes()
    outcome = box.compare(*arguments, "--resume", "--seq", "20", "--seed", int(change == "seed"))
    assert (outcome.code, path.read_bytes()) == (2, before)
    assert {"library": "lib=1.0", "card": "Other", "seed": "seed was 0"}.get(change, "was edited") in outcome.err


def test_a_file_saved_again_by_pandas_or_an_editor_resumes_whole(box):
    arguments = (*box.plugin("fine"), *box.plugin("off", "def run(q, k, v): return q"), *SMALL)
    path = box.compare(*arguments).csv
    path.write_text(pd.read_csv(path).assign(comment="mine").to_csv(index=False).rstrip())
    assert (
        box.compare(*arguments, "--resume", "--seq", "20").table.comment.fillna("").to_list() == ["mine"] * 2 + [""] * 2
    )


def test_a_file_from_a_spreadsheet_resumes_and_its_original_is_kept(box):
    arguments = (*box.plugin("fine"), *SMALL)
    path = box.compare(*arguments).csv
    before = pd.read_csv(path).assign(comment="für später")
    saved = ("My run\n\n" + before.to_csv(sep=";", decimal=",", index=False)).encode("utf-16")
    path.write_bytes(saved)
    table = box.compare(*arguments, "--resume", "--seq", "48,20").table
    assert list(table.seq) == [48, 20]
    # Read alone, or a warning on the next row would change a column's dtype.
    pd.testing.assert_frame_equal(pd.read_csv(path, nrows=1), before)
    assert (box.folder / "out.csv.orig").read_bytes() == saved


def test_rows_that_said_nothing_are_replaced_without_rewriting_the_file_each_time(tmp_path):
    def in_file():
        return [(row["seq"], row["status"]) for row in read_rows(path)]

    old = [made_up("a", seq=seq, status="unavailable") for seq in range(1, 5)]
    store = Store(path := written(tmp_path / "r.csv", old), read_rows(path))
    with store.replacing(map(key_of, read_rows(path)[:3])):
        store.add(read_rows(written(tmp_path / "new.csv", [made_up("a", 1, seq=2)]))[0])
        assert in_file() == [(2, "ok"), (4, "unavailable")]
        file = path.stat().st_ino
        store.add(read_rows(written(tmp_path / "new.csv", [made_up("a", 1, seq=1)]))[0])
        assert (path.stat().st_ino, in_file()[-1]) == (file, (1, "ok"))
    assert in_file() == [(1, "ok"), (2, "ok"), (3, "unavailable"), (4, "unavailable")]


def test_a_link_to_a_file_that_is_being_written_is_refused(box):
    (box.folder / "latest.csv").symlink_to(box.compare(*box.plugin("fine"), *SMALL).csv)
    with claim(box.folder / "out.csv"):
        outcome = box.compare(*box.plugin("other"), *SMALL, "--resume", out="latest.csv")
    assert (outcome.code, list(outcome.table.backend)) == (2, ["fine"])
    assert "another run is writing latest.csv" in outcome.err


def test_resume_refuses_a_key_that_is_there_twice(box):
    joined = (ROOT / "results/h100/shape-c.csv").read_bytes() * 2
    (box.folder / "out.csv").write_bytes(joined)
    outcome = box.compare(*box.plugin("fine"), *SMALL, "--resume")
    assert (outcome.code, outcome.csv.read_bytes()) == (2, joined)
    assert "two rows for flash-attn-2" in outcome.err
