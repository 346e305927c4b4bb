"""Result files of earlier releases, with the columns that their users added."""

import pandas as pd
import pytest

from attnbench.results import migration
from attnbench.results.columns import COLUMNS, Column
from attnbench.results.reader import read_rows
from support import ROOT

OLDEST = ROOT / "tests/release/4921d4e/results/h100-cutlass-vs-flash.csv"
FIRST = ROOT / "tests/release/4921d4e/results/features.csv"
SECOND = ROOT / "tests/release/9f2b4f8/results/ids.csv"


def text_of(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def read(tmp_path):
    def read_saved(frame):
        frame.to_csv(path := tmp_path / "saved.csv", index=False)
        return read_rows(path)

    return read_saved


def test_the_lists_of_columns_are_those_of_the_stored_files():
    names = list(migration.REQUIRED_COLUMNS)
    assert names == list(text_of(OLDEST))
    for release, path in (("4921d4e", FIRST), ("9f2b4f8", SECOND)):
        names += migration._ADDED_BY_RELEASE[release].split()
        assert sorted(names) == sorted(text_of(path))
    assert set(names) <= set(COLUMNS)


def test_the_oldest_rows_get_the_values_that_they_imply():
    assert {(row["launch"], row["device_id"], row["tolerance"]) for row in read_rows(OLDEST)} == {
        ("eager", "cuda", None)
    }


@pytest.mark.parametrize("path", [OLDEST, FIRST], ids=["oldest", "first"])
@pytest.mark.parametrize(
    ("name", "note"),
    [("sinks", "4"), ("sinks", "yes"), ("bias", "low"), ("Bias", "full"), ("tolerance", "0.5"), ("launch", "May")],
)
@pytest.mark.parametrize("place", [0, 20, None])  # 20 is where `bias` and `sinks` now stand
def test_a_users_column_under_a_name_that_a_later_release_took_stays_theirs(read, path, name, note, place):
    old = text_of(path)
    old.insert(place := old.shape[1] if place is None else place, name, note)
    assert read(old) == [row | {f"{name.lower()} (column {place + 1})": note} for row in read_rows(path)]


@pytest.mark.parametrize(("name", "note"), [("operator", "night shift"), ("dropout", "0.1"), ("state", "done")])
def test_a_users_column_stays_theirs_in_the_very_place_of_a_new_one(read, name, note):
    old = text_of(SECOND)
    before = [other for other in list(COLUMNS)[: list(COLUMNS).index(name)] if other in old][-1]
    old.insert(place := list(old).index(before) + 1, name, note)
    assert read(old) == [row | {f"{name} (column {place + 1})": note} for row in read_rows(SECOND)]


def test_a_new_column_needs_no_entry(read, monkeypatch):
    released = {name: COLUMNS[name] for name in text_of(SECOND)}
    monkeypatch.setitem(COLUMNS, "repeats", Column("A column of the next release.", int))
    monkeypatch.setattr(migration, "COLUMNS", {"schema": COLUMNS["schema"], "repeats": COLUMNS["repeats"]} | released)
    frame = text_of(SECOND)
    assert {row["repeats"] for row in read(frame)} == {None}
    assert read(frame.assign(repeats="often"))[0][f"repeats (column {frame.shape[1] + 1})"] == "often"
    frame.insert(1, "repeats", "3")
    assert {row["repeats"] for row in read(frame)} == {3}


def test_a_recent_file_keeps_its_properties_when_columns_are_moved_and_deleted(read):
    rows = read(text_of(SECOND).drop(columns=["plan_ms", "sm_count"]).iloc[:, ::-1])
    for now, then in zip(rows, read_rows(SECOND), strict=True):
        assert {name: now[name] for name in COLUMNS} == then


def test_files_of_two_releases_may_be_joined_by_pandas(read):
    assert read(pd.concat([text_of(FIRST), text_of(SECOND)])) == read_rows(FIRST) + read_rows(SECOND)
