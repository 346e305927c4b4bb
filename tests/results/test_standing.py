"""`report`, `why`, `diff` and `repro` take the same row from a file, and read it alike."""

import pytest

from attnbench.analysis.answer.summary import Summary
from attnbench.results.reader import read_rows
from stored_rows import invoke, make_row, write_rows

LATER = "2026-02-01T00:00:00Z"
NAME = "torch-sdpa"
MISSING = make_row(NAME, status="unavailable", started_at=LATER)
# In each, the row of 3 ms is the one that stands.
FILES = {
    "later": [make_row(NAME, 3.0, started_at=LATER), make_row(NAME, 2.0)],
    "same second": [make_row(NAME, 2.0), make_row(NAME, 3.0)],
    "no date": [make_row(NAME, 3.0), make_row(NAME, 2.0, started_at=None)],
    "then unavailable": [make_row(NAME, 3.0), MISSING],
    "unavailable on the rival's GPU": [make_row(NAME, 3.0, device_uuid="another"), MISSING],
    "no interval": [make_row(NAME, 3.0, time_low_ms=None)],
    "empty switches": [make_row(NAME, 3.0, alibi=None, lse=None, precision=None)],
}


@pytest.mark.parametrize("name", FILES)
def test_every_command_takes_the_same_time(tmp_path, name):
    path = write_rows(tmp_path / "rows.csv", *FILES[name], make_row("rival"))
    old = write_rows(tmp_path / "old.csv", make_row(NAME))
    assert [row["time_ms"] for row in Summary(read_rows(path)).timed] == [1.0, 3.0]
    assert f"{NAME} takes 3.00×" in invoke("why", path, NAME, "rival", "--precision", "strict").stdout
    assert "+200.0%  slower" in invoke("diff", old, path).stdout
    assert "3.000 ms of device time" in " ".join(invoke("repro", path, NAME).stdout.split())


def test_a_later_failure_displaces_a_time_in_every_command(tmp_path):
    failure = make_row(NAME, status="oom", reason="no room", started_at="2026-01-15T00:00:00Z")
    path = write_rows(tmp_path / "rows.csv", make_row(NAME), failure, MISSING, make_row("rival"))
    old = write_rows(tmp_path / "old.csv", make_row(NAME))
    assert [remark.text for remark in Summary(read_rows(path)).left_out] == ["no room"]
    for command in (("why", path, NAME, "rival"), ("diff", old, path), ("repro", path, NAME)):
        assert "no room" in " ".join(invoke(*command).stdout.split())


def test_repro_names_the_repeat_that_it_took_and_takes_another_by_number(tmp_path):
    path = write_rows(tmp_path / "rows.csv", *FILES["later"])
    assert "2 times. Row 1 is used" in invoke("repro", path).stderr
    assert "2.000 ms of device time" in " ".join(invoke("repro", path, "--row", "2").stdout.split())


def test_a_case_without_a_precision_is_found_as_strict(tmp_path):
    path = write_rows(tmp_path / "rows.csv", make_row(NAME, case={"dtype": "float16"}, precision=None))
    assert "--dtype float16" in invoke("repro", path, "--precision", "strict").stdout
