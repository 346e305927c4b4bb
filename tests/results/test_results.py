"""The result file: its format, and resuming it."""

import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnbench.errors import InputError
from attnbench.operators.registry import PROPERTIES
from attnbench.results.cells import from_cell, to_cell
from attnbench.results.columns import key_of
from attnbench.results.damage import id_needs_a_file
from attnbench.results.reader import read_rows
from attnbench.results.store import Store, claim
from report_rows import row as made_up
from report_rows import written
from stored_rows import invoke
from support import H100, H200, Sandbox, make_case

# Their figures are never compared with anything. model.csv holds steps, and not calls.
STORED = sorted(path for folder in (H100, H200) for path in folder.glob("*.csv") if path.stem != "model")
CONTRACT = """schema scenario case_id backend variant status reason batch heads kv_heads seq kv_seq head_dim dtype mask
    phase time_ms time_low_ms time_high_ms samples timer queued_ms wall_ms setup_s flops tflops peak_mem_mib error
    error_limit kernels warnings vendor device driver framework versions seed started_at"""


FINE = ("--backend", "fine.py", "--import-path", "fine=site", "--seq", "64")
ALL = (*FINE, "--backend", "off.py", "--backend", "rude.py")
RUDE = """
    import attnbench
    def prepare(case):
        raise attnbench.Unsupported('=SUM(A1) [bold]x[/nope] \\x1b[2J "a",\\nb')
"""


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """One run of the real command, with a right, a wrong and an unsupported row."""
    box = Sandbox(tmp_path_factory.mktemp("first"))
    box.write("site/lib.py", "import os\n__version__ = os.environ.get('LIB_VERSION', '1.0')")
    box.write("helper/__init__.py", "")
    box.plugin("fine", "import lib, helper")
    box.plugin("off", "def run(q, k, v): return q")
    box.plugin("rude", RUDE)
    return box.compare(*ALL)


@pytest.fixture
def project(first_run, tmp_path, monkeypatch):
    """Moves this process into a copy of that run's folder, and returns the result file."""
    shutil.copytree(first_run.csv.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ATTNBENCH_LOCK_DIR", str(tmp_path))
    monkeypatch.setenv("ATTNBENCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "out.csv"


def compare(*arguments, out="out.csv"):
    return invoke("compare", "--device", "cpu", "--out", out, *arguments)


def assert_refused(path, message, *arguments, **options):
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        compare(*arguments, **options)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_a_row_holds_the_contracts_columns_and_consistent_figures(first_run):
    assert set(CONTRACT.split()) <= set(first_run.table.columns)
    row = first_run.rows.loc["fine"]
    shape = ["batch", "heads", "kv_heads", "kv_seq", "head_dim", "dtype", "mask", "phase", "variant", "timer"]
    assert list(row[shape]) == [1, 8, 8, 64, 64, "float32", "none", "fwd", "default", "host"]
    assert row.flops == 8 * 64 * 64 * 4 * 64
    assert row.moved_bytes == 4 * 8 * 64 * 64 * 4
    assert row.tflops == pytest.approx(row.flops / row.time_ms / 1e9, rel=1e-4)
    assert 0 < row.time_low_ms <= row.time_ms <= row.time_high_ms
    assert row.samples >= 3  # those that waited for a core are set aside
    assert 0 < row.error < row.error_limit < 1e-4
    assert row[["peak_mem_mib", "kernels", "reason", "clock_mhz"]].isna().all()


@pytest.mark.parametrize("path", STORED, ids=lambda path: "/".join(path.parts[-2:]))
def test_stored_results_open_whole_and_keep_their_case_ids(path):
    rows = read_rows(path)
    assert len(rows) == len(pd.read_csv(path))
    for row in {row["case_id"]: row for row in rows if not id_needs_a_file(row)}.values():
        assert make_case(**{name: row[name] for name in PROPERTIES if row[name] is not None}).id == row["case_id"]


def test_a_property_at_its_default_leaves_the_id_alone():
    plain = make_case(head_dim=16)
    assert make_case(head_dim=16, scale=0.25, value_dim=16, softcap=None, precision="strict").id == plain.id
    assert len({plain.id, *(make_case(head_dim=16, **{k: v}).id for k, v in [("scale", 0.5), ("lse", True)])}) == 3


@given(st.sampled_from(["reason", "comment"]), st.text(min_size=1) | st.text("'=+-@ \ta", min_size=2))
def test_text_survives_a_cell_and_is_never_a_formula(column, text):
    cell = to_cell(column, text + "x")
    assert from_cell(column, cell) == text + "x"
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.slow
def test_a_plugins_text_stays_text(first_run):
    assert first_run.rows.reason["rude"] == """'=SUM(A1) [bold]x[/nope]  [2J "a", b"""
    assert "[bold]x[/nope]" in first_run.out
    assert "\x1b" not in first_run.out + first_run.err


def test_an_existing_file_is_replaced_only_when_asked(project):
    project.write_text("precious")
    assert_refused(project, "exists", *FINE)
    assert_refused(project, "not a result CSV", *FINE, "--resume")
    compare(*FINE, "--overwrite")
    assert list(pd.read_csv(project).status) == ["ok"]


def test_resume_adds_what_is_missing_and_keeps_all_else(project, monkeypatch):
    monkeypatch.setattr("attnbench.run.sampling._FIRST_HEAT_S", 0.1)
    annotated = pd.read_csv(project, dtype=str).assign(comment="mine")
    project.write_text(annotated.to_csv(index=False) + "1,custom,c12")  # with a torn last row
    compare(*FINE, "--resume", "--seq", "20")
    assert list(pd.read_csv(project).seq) == [64, 64, 64, 20]
    pd.testing.assert_frame_equal(pd.read_csv(project, dtype=str, nrows=3), annotated)

    project.write_text(pd.read_csv(project).to_csv(index=False).rstrip())  # as pandas and an editor leave it
    assert "rested" not in compare(*FINE, "--resume", "--load", "sustained").stdout
    compare(*FINE, "--resume", "--cache", "cold")
    table = pd.read_csv(project).fillna({"comment": ""})
    assert list(table.comment) == ["mine"] * 3 + [""] * 3
    assert table[["load", "cache"]][4:].to_numpy().tolist() == [["sustained", "warm"], ["rested", "cold"]]


@pytest.mark.parametrize("file", ["fine.py", "helper/__init__.py", "site/lib.py"])
def test_resume_refuses_edited_code(project, file):
    with (project.parent / file).open("a") as source:
        source.write("\nEDITED = True\n")
    assert_refused(project, "was edited", *FINE, "--resume", "--seq", "20")


def test_resume_refuses_another_seed_library_or_device(project, monkeypatch):
    more = (*FINE, "--resume", "--seq", "20")
    assert_refused(project, "seed was 0", *more, "--seed", "1")
    monkeypatch.setenv("LIB_VERSION", "2.0")
    assert_refused(project, r"lib=1\.0", *more)
    pd.read_csv(project).assign(device="Other").to_csv(project, index=False)
    assert_refused(project, "Other", *more)


def test_a_file_from_a_spreadsheet_resumes_and_its_original_is_kept(project):
    before = pd.read_csv(project, nrows=3).assign(comment="für später")
    saved = ("My run\n\n" + before.to_csv(sep=";", decimal=",", index=False)).encode("utf-16")
    project.write_bytes(saved)
    compare(*FINE, "--resume", "--seq", "20")
    assert list(pd.read_csv(project).seq) == [64, 64, 64, 20]
    # Read alone, or a warning on the next row would change a column's dtype.
    pd.testing.assert_frame_equal(pd.read_csv(project, nrows=3), before)
    assert project.with_name("out.csv.orig").read_bytes() == saved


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


def test_a_link_to_a_file_that_is_being_written_is_refused(project):
    project.with_name("latest.csv").symlink_to(project)
    with claim(project):
        assert_refused(project, r"another run is writing latest\.csv", *FINE, "--resume", out="latest.csv")


def test_resume_refuses_a_key_that_is_there_twice(project):
    project.write_bytes(project.read_bytes() * 2)
    assert_refused(project, "two rows for", *FINE, "--resume")
