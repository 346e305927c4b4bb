"""The schema, and `attnbench export`."""

import json

import jsonschema
import pandas as pd
import pytest

from attnbench.errors import InputError
from attnbench.results.columns import COLUMNS
from attnbench.results.schema import json_schema
from attnbench.ui.cli.commands.export import command as export
from stored_rows import invoke
from support import ROOT

STORED = ROOT / "tests/release/9f2b4f8/results/h100-shape-c.csv"


def strict_rows(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def test_exported_rows_of_two_machines_meet_the_printed_schema():
    schema = json.loads(invoke("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert (schema["version"], list(schema["properties"])) == (1, list(COLUMNS))

    files = [ROOT / "tests/release/4921d4e/results/statuses.csv", STORED]
    rows, expected = strict_rows(invoke("export", *files).stdout), pd.concat(map(pd.read_csv, files))
    for row in rows:
        jsonschema.Draft202012Validator(schema).validate(row)
    assert [row["time_ms"] for row in rows] == [None if pd.isna(time) else time for time in expected.time_ms]
    assert ("wrong", "inf") in [(row["status"], row["error"]) for row in rows]


@pytest.mark.parametrize("change", [{"schema": 2}, {"seq": "4k"}, {"status": "fine"}, {"error": "low"}, {"mask": None}])
def test_the_schema_tells_a_bad_row(tmp_path, change):
    export([STORED], out := tmp_path / "rows.jsonl")
    row, validator = strict_rows(out.read_text())[0], jsonschema.Draft202012Validator(json_schema())
    assert validator.is_valid(row)
    assert not validator.is_valid(row | change)


def test_export_to_csv_undoes_a_spreadsheets_spelling(tmp_path):
    table = pd.read_csv(STORED).assign(note="mine")
    table.replace({"float16": "FP16"}).to_csv(saved := tmp_path / "saved.csv", sep=";", decimal=",", encoding="utf-16")
    export([saved], clean := tmp_path / "clean.csv")
    pd.testing.assert_frame_equal(pd.read_csv(clean)[table.columns], table)


@pytest.mark.parametrize(
    ("out", "message"),
    [("in.csv", "one of the inputs"), ("link.jsonl", "one of the inputs"), ("other.csv", "exists"), ("x.xlsx", "ends")],
)
def test_export_overwrites_no_measurements(tmp_path, out, message):
    for name in ("in.csv", "other.csv"):
        (tmp_path / name).write_bytes(STORED.read_bytes())
    (tmp_path / "link.jsonl").symlink_to("in.csv")
    with pytest.raises(InputError, match=message):
        export([tmp_path / "in.csv"], tmp_path / out)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [STORED.read_bytes()] * 3
