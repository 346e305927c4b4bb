"""Result files that the release wrote open whole, cell for cell."""

import csv
import io
import json
import re

import pandas as pd
import pytest
from released import FROZEN, cells, frozen, within

import attnbench

COLUMNS = frozen("columns")
FILES = sorted((FROZEN / "results").glob("*.csv"))
STATUSES = FROZEN / "results/statuses.csv"
H100 = FROZEN / "results/h100-default.csv"
PARSERS = {"integer": int, "number": float, "boolean": {"True": True, "False": False}.get}


def value_of(column, cell):
    if not cell:
        return None
    return PARSERS.get(COLUMNS[column]["type"][0], lambda text: text.removeprefix("'"))(cell)


def stored(*paths):
    """What the files hold, by the release's types. An absent column is empty."""
    return [{name: value_of(name, row.get(name)) for name in COLUMNS} for path in paths for row in cells(path)]


def loaded(*paths):
    rows = attnbench.load(*paths).to_dict("records")
    return [{name: None if pd.isna(row[name]) else row[name] for name in COLUMNS} for row in rows]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_load_gives_every_cell(path):
    assert loaded(path) == stored(path)


def test_load_takes_several_files_or_a_list():
    assert loaded(str(STATUSES), H100) == loaded([STATUSES, H100]) == stored(STATUSES, H100)


def test_export_gives_every_cell(project):
    names = " ".join(f"results/{path.name}" for path in FILES)
    project.run(f"export {names} --out all.csv")
    assert stored(project / "all.csv") == stored(*FILES)
    project.run(f"export {names} --out all.jsonl")
    now = [json.loads(line) for line in (project / "all.jsonl").read_text(encoding="utf-8").splitlines()]
    then = [{name: "inf" if value == float("inf") else value for name, value in row.items()} for row in stored(*FILES)]
    assert within(now, then) == then


def test_json_lines_have_the_same_keys_and_types(project):
    def typed(text):
        return [{name: (type(value), value) for name, value in json.loads(line).items()} for line in text.splitlines()]

    then = typed((FROZEN / "expected/shard-1.jsonl").read_text())
    assert within(typed(project.run("export results/shard-1.csv")), then) == then


def test_the_schema_keeps_every_column_and_its_type(project):
    schema = json.loads(project.run("schema"))
    for name, then in COLUMNS.items():
        now = schema["properties"][name]
        assert (set(now["type"]) if isinstance(now["type"], list) else {now["type"]}) == set(then["type"]), name
        assert set(then.get("enum", ())) <= set(now.get("enum", then.get("enum", ()))), name
    assert set(schema["required"]) <= set(COLUMNS)


def resaved(rows, separator=",", decimal=".", date=r"\1-\2-\3T\4Z", truth=("TRUE", "FALSE")):
    def shown(name, cell):
        if name == "started_at":
            return re.sub(r"(\d+)-(\d+)-(\d+)T(.*)Z", date, cell)
        if COLUMNS[name]["type"][0] == "number":
            return cell.removesuffix(".0").replace(".", decimal).replace("e", "E")
        return {"True": truth[0], "False": truth[1]}.get(cell, cell)

    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([rows[0], *(map(shown, row, row.values()) for row in rows)])
    return text.getvalue()


GERMAN = {"separator": ";", "decimal": ",", "date": r"\3.\2.\1 \4", "truth": ("WAHR", "FALSCH")}
SAVES = {
    "utf-8-bom": lambda rows: resaved(rows).encode("utf-8-sig"),
    "utf-16-tabs": lambda rows: resaved(rows, "\t").encode("utf-16"),
    "windows-1252": lambda rows: resaved(rows).encode("cp1252"),
    "german": lambda rows: resaved(rows, **GERMAN).encode("cp1252"),
    "sep-line": lambda rows: f"sep=;\r\n{resaved(rows, ';')}".encode(),
    "american-dates": lambda rows: resaved(rows, date=r"\2/\3/\1 \4").encode(),
    "title-and-moved-columns": lambda rows: (
        f"Runs\n\n{resaved([dict(reversed(row.items())) for row in rows])}".encode()
    ),
}


@pytest.mark.parametrize("save", SAVES)
def test_a_spreadsheets_save_gives_the_same_rows(tmp_path, save):
    for path in (STATUSES, H100):
        (tmp_path / path.name).write_bytes(SAVES[save](cells(path)))
        assert loaded(tmp_path / path.name) == stored(path)


def test_joined_files_give_the_rows_of_both(tmp_path):
    parts = FROZEN / "results/h100-cutlass-vs-flash.csv", STATUSES  # the first lacks the optional columns
    (tmp_path / "joined.csv").write_bytes(b"".join(path.read_bytes() for path in parts))
    assert loaded(tmp_path / "joined.csv") == stored(*parts)
