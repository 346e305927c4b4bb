"""A plugin, an API call, a scenario and a command that follow the latest release's manual still work."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

RELEASE = Path(__file__).with_name("9f2b4f8")


@pytest.fixture
def project(box):
    shutil.copytree(RELEASE, box.folder, dirs_exist_ok=True)
    return box


def test_the_command_gives_the_same_rows_for_the_scenario_and_its_plugin(project):
    now = project.compare("scenarios/every-key.toml", "--all-variants")
    key = ["case_id", "backend", "variant"]
    same = ["status", "scenario", "options", "plugin", "baseline", "flops", "moved_bytes", "mask_path", "detail"]
    then = pd.read_csv(RELEASE / "results/every-key.csv")
    assert now.code == 0
    pd.testing.assert_frame_equal(now.table.set_index(key)[same].sort_index(), then.set_index(key)[same].sort_index())
    verdict = json.loads((project.folder / "out.verdict.json").read_text())
    assert verdict["passed"] is False


def test_the_api_call(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("ATTNBENCH_LOCK_DIR", str(project.folder))
    monkeypatch.setenv("ATTNBENCH_CACHE_DIR", str(project.folder / "cache"))
    names = runpy.run_path("program.py", run_name="__main__")
    assert dict(zip(names["table"].backend, names["table"].status, strict=True)) == {"plugin": "ok", "named": "ok"}
    assert len(names["loaded"]) == 2 + 6
