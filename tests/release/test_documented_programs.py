"""A plugin, an API call, a scenario and a command that follow the latest release's manual still work."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from support import Sandbox

RELEASE = Path(__file__).with_name("9f2b4f8")


@pytest.fixture
def project(box):
    shutil.copytree(RELEASE, box.folder, dirs_exist_ok=True)
    return box


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("release"))
    shutil.copytree(RELEASE, box.folder, dirs_exist_ok=True)
    return box.compare("scenarios/every-key.toml", "--all-variants")


@pytest.mark.slow
def test_the_command_gives_the_same_rows_for_the_scenario_and_its_plugin(now):
    key = ["case_id", "backend", "variant"]
    same = ["status", "scenario", "options", "plugin", "baseline", "flops", "moved_bytes", "mask_path", "detail"]
    then = pd.read_csv(RELEASE / "results/every-key.csv")
    assert now.code == 0
    pd.testing.assert_frame_equal(now.table.set_index(key)[same].sort_index(), then.set_index(key)[same].sort_index())
    verdict = json.loads(now.csv.with_suffix(".verdict.json").read_text())
    assert verdict["passed"] is False


def test_a_file_that_the_release_began_is_resumed(project, now):
    then = pd.read_csv(RELEASE / "results/every-key.csv", dtype=str)
    here = now.table.iloc[0]  # a file from another machine or another NumPy would be refused
    begun = then[then.phase == "fwd"].assign(device=here.device, versions=here.versions)
    begun.to_csv(project.folder / "out.csv", index=False)
    resumed = project.compare("scenarios/every-key.toml", "--all-variants", "--resume")
    assert resumed.code == 0, resumed.err
    table = pd.read_csv(resumed.csv, dtype=str)
    assert len(begun) < len(table) == len(then)
    pd.testing.assert_frame_equal(table[: len(begun)][begun.columns], begun.reset_index(drop=True))
    assert set(table.operator) == {"softmax"}


def test_the_api_call(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("ATTNBENCH_LOCK_DIR", str(project.folder))
    monkeypatch.setenv("ATTNBENCH_CACHE_DIR", str(project.folder / "cache"))
    names = runpy.run_path("program.py", run_name="__main__")
    assert dict(zip(names["table"].backend, names["table"].status, strict=True)) == {"plugin": "ok", "named": "ok"}
    assert len(names["loaded"]) == 2 + 6
