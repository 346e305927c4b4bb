"""What users stored with a release still opens whole, with the same case ids.

Each folder holds files that the release of that name wrote or read. Never edit, format or renew them.
"""

import csv
import dataclasses
import json
from pathlib import Path

import pandas as pd
import pytest

import attnbench
from attnbench.results.model_rows import ModelRow
from stored_rows import invoke

HERE = Path(__file__).parent
FIRST, SECOND = HERE / "4921d4e", HERE / "9f2b4f8"
RESULTS = sorted(HERE.glob("*/results/*.csv"))


def cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def assert_same_cells(now, then):
    """`now` may have more columns."""
    assert len(now) == len(then)
    for new, old in zip(now, then, strict=True):
        assert {name: new[name] for name in old} == old


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Compares with a plugin that a CPU never runs, and so returns the planned rows without starting a worker."""
    monkeypatch.setenv("ATTNBENCH_LOCK_DIR", str(tmp_path))
    return lambda **source: attnbench.compare(SECOND / "gpu_only.py", device="cpu", out=tmp_path / "out.csv", **source)


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_a_result_file_keeps_every_cell(path, tmp_path):
    expected = pd.read_csv(path, dtype={"driver": str, "kernel_ms": str})
    loaded = attnbench.load(path)
    for name, column in expected.items():
        then = [None if pd.isna(x) else x.removeprefix("'") if isinstance(x, str) else x for x in column]
        assert [None if pd.isna(x) else x for x in loaded[name]] == then, name
    assert invoke("export", path, "--out", tmp_path / "out.csv").exit_code == 0
    assert_same_cells(cells(tmp_path / "out.csv"), cells(path))


def test_the_commands_that_read_results_take_the_files_of_both_releases(tmp_path):
    assert invoke("report", *RESULTS, "--out", tmp_path / "all.md").exit_code == 0
    assert invoke("show", *RESULTS).exit_code == 0
    oldest = FIRST / "results/h100-cutlass-vs-flash.csv"
    assert invoke("diff", oldest, oldest).exit_code == 0
    assert "--backend xformers-cutlass --device cuda " in invoke("repro", oldest, "--row", "1").stdout
    shards = sorted(FIRST.glob("results/shard-*.csv"))
    assert invoke("merge", *shards, "--out", tmp_path / "all.csv").exit_code == 0
    assert_same_cells(cells(tmp_path / "all.csv"), [row for shard in shards for row in cells(shard)])


@pytest.mark.parametrize("name", ["ids", "default"])
def test_a_scenario_of_the_first_release_gives_the_same_case_ids(plan, name):
    then = json.loads((FIRST / "case_ids.json").read_text())[name]
    assert sorted(plan(scenario=FIRST / f"scenarios/{name}.toml").case_id) == sorted(then)


def test_a_scenario_of_the_second_release_gives_the_same_case_ids(plan):
    then = [row["case_id"] for row in cells(SECOND / "results/ids.csv")]
    assert sorted(plan(scenario=SECOND / "scenarios/ids.toml").case_id) == sorted(then)


def test_captured_inputs_give_the_same_cases(plan):
    names = ["case_id", "heads", "kv_heads", "seq", "dtype", "mask", "scale"]
    then = pd.read_csv(SECOND / "results/inputs.csv")
    assert plan(inputs=SECOND / "inputs")[names].to_dict("records") == then[names].to_dict("records")


def test_a_model_file_keeps_its_columns_and_does_not_stop_a_report():
    assert set(cells(SECOND / "model.csv")[0]) <= {field.name for field in dataclasses.fields(ModelRow)}
    outcome = invoke("show", SECOND / "model.csv", SECOND / "results/h100-shape-c.csv")
    assert (outcome.exit_code, "model.csv" in outcome.stderr) == (0, True)
