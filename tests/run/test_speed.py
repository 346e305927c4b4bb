"""What makes runs quick, and the benchmark that shows it. Nothing here judges a time."""

import json
import subprocess
import sys

import pytest

from support import ROOT, SMALL


def test_a_framework_without_bytecode_gets_it_in_the_cache_and_not_beside_its_source(box):
    box.write("site/bare.py", "")
    script = "from attnbench.runtime.bytecode import cache_bytecode_for; cache_bytecode_for('bare'); import bare"
    env = box.env | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": f"{ROOT / 'harness'}:site"}
    subprocess.run([sys.executable, "-c", script], cwd=box.folder, env=env, check=True)
    assert [path.relative_to(box.folder).parts[:2] for path in box.folder.rglob("bare*.pyc")] == [("cache", "bytecode")]


def test_a_runs_profile_accounts_for_all_of_its_time(box):
    box.compare(*box.plugin("a"), *box.plugin("b"), *SMALL, "--seq", "16", env=box.env | {"ATTNBENCH_JOBS": "1"})
    profile = json.loads((box.folder / "out.logs/profile.json").read_text())
    assert sum(profile["stages"].values()) == pytest.approx(profile["seconds"], abs=0.01)
    assert min(profile["stages"].values()) >= 0
    counts = {
        name: profile["requests"][name]["count"] for name in ("reference.open", "backend.load", "reference.judge")
    }
    assert counts == {"reference.open": 2, "backend.load": 2, "reference.judge": 8}  # 2 cases, 2 backends, 2 input sets


def test_a_backlog_is_shared_between_workers_and_rounds_without_losing_a_case(box):
    slow_to_prepare = """
        import os, time
        def prepare(case):
            os.path.exists(case.id) or time.sleep(0.2)
            with open(case.id, "a") as file:
                print(os.getpid(), file=file)
            return attention
        del run
    """
    lengths = ",".join(map(str, range(8, 35)))
    arguments = (*box.plugin("slow", slow_to_prepare), "--heads", "1", "--head-dim", "8", "--seq", lengths)
    table = box.compare(*arguments, env=box.env | {"ATTNBENCH_JOBS": "3"}).table
    assert (list(table.seq), set(table.status)) == (list(range(8, 35)), {"ok"})
    workers = [(box.folder / case_id).read_text().split() for case_id in table.case_id]
    assert all(warmed == timed for warmed, timed in workers)
    assert len({warmed for warmed, _ in workers}) > 1
    requests = json.loads((box.folder / "out.logs/profile.json").read_text())["requests"]
    assert requests["backend.forget"]["count"] == requests["backend.load"]["count"]  # each worker, after round 1 of 2


def test_a_slow_first_job_alone_brings_no_more_workers(box):
    slow_to_set_up = """
        import functools, time
        time.sleep(2)
        set_up = functools.cache(lambda: time.sleep(1))
        def prepare(case):
            set_up()
            return attention
        del run
    """
    lengths = ",".join(map(str, range(8, 14)))
    arguments = (*box.plugin("slow", slow_to_set_up), "--heads", "1", "--head-dim", "8", "--seq", lengths)
    assert set(box.compare(*arguments, env=box.env | {"ATTNBENCH_JOBS": "3"}).table.status) == {"ok"}
    assert json.loads((box.folder / "out.logs/profile.json").read_text())["requests"]["backend.load"]["count"] == 1


def test_the_benchmarks_passes_add_up_to_a_ratio(box):
    def bench(name):
        command = [sys.executable, ROOT / "benchmarks/time_to_table.py", "--backend", "torch-sdpa", "--pass", name]
        env = box.env | {"CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(command, cwd=box.folder, env=env, capture_output=True, text=True)

    assert "Finish that pass first" in bench("baseline-filled").stderr
    assert "times as fast" not in bench("baseline-empty").stdout
    assert "With empty caches" in bench("attnbench-empty").stdout
    found = json.loads((box.folder / "results/runs/bench/bench.json").read_text())
    baseline, ours = found["passes"]["baseline-empty"], found["passes"]["attnbench-empty"]
    assert baseline["timed_rows"] == ours["timed_rows"] == 2
    assert found["speed_up"] == {"empty": round(baseline["seconds"] / ours["seconds"], 2)}
