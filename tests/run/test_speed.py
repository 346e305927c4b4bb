"""What makes runs quick, and the benchmark that shows it. Nothing here judges a time."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from attnbench.judge.server import ReferenceServer
from attnbench.run import profile
from attnbench.runtime.worker.server import BackendServer
from support import ROOT, SMALL, Sandbox


def test_a_framework_without_bytecode_gets_it_in_the_cache_and_not_beside_its_source(box):
    box.write("site/bare.py", "")
    script = "from attnbench.runtime.bytecode import cache_bytecode_for; cache_bytecode_for('bare'); import bare"
    env = box.env | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": f"{ROOT / 'harness'}:site"}
    subprocess.run([sys.executable, "-c", script], cwd=box.folder, env=env, check=True)
    assert [path.relative_to(box.folder).parts[:2] for path in box.folder.rglob("bare*.pyc")] == [("cache", "bytecode")]


def test_a_profile_divides_parallel_time_between_the_stages(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(profile, "time", clock)
    recorded = profile.Profile()
    with recorded.in_parallel():  # 16 s of work in 4 s
        recorded.record(BackendServer.load, 4, {})
        recorded.record(BackendServer.compile, 12, {"waiting": 4})
        clock.now = 4
    recorded.record(ReferenceServer.open, 5, {"transfer": 2})
    clock.now = 10
    recorded.save(tmp_path / "profile.json")
    stages = json.loads((tmp_path / "profile.json").read_text())["stages"]
    expected = {"import": 1, "compile": 2, "transfer": 2, "reference": 3, "waiting": 2}
    assert {stage: seconds for stage, seconds in stages.items() if seconds} == expected


def test_a_runs_profile_puts_each_request_in_its_stage(box):
    box.compare(*box.plugin("a"), *box.plugin("b"), *SMALL, "--seq", "16", env=box.env | {"ATTNBENCH_JOBS": "1"})
    found = json.loads((box.folder / "out.logs/profile.json").read_text())
    stages, requests = found["stages"], found["requests"]
    timing = sum(
        one["seconds"] for name, one in requests.items() if re.search("sample|time_host|turn|judge_call", name)
    )
    assert stages["timing"] == pytest.approx(timing, abs=0.01)
    assert stages["reference"] == pytest.approx(requests["reference.open"]["seconds"], abs=0.01)
    assert min(stages.values()) >= 0  # no time is counted twice
    counts = {name: requests[name]["count"] for name in ("reference.open", "backend.load", "reference.check")}
    assert counts == {"reference.open": 2, "backend.load": 2, "reference.check": 4}  # 2 cases, 2 backends


def test_a_backlog_is_shared_between_workers_and_rounds_without_losing_a_case(box):
    stuck_until_helped = """
        import glob, os
        from support import wait_until
        def prepare(case):
            with open(case.id, "a") as file:
                print(os.getpid(), file=file)
            open(f"{os.getpid()}.worker", "w").close()
            if case.seq == 2:
                wait_until(lambda: len(glob.glob("*.worker")) > 1)
            return attention
        del run
    """
    script = """
        from attnbench.run import rounds, scheduling
        from attnbench.ui.cli import main
        rounds._CASES_IN_A_ROUND, scheduling._BYTES_FOR_EACH_WORKER = 5, 1
        main()
    """
    arguments = ["compare", "--device", "cpu", "--out", "out.csv", *box.plugin("slow", stuck_until_helped)]
    command = [sys.executable, box.write("short.py", script), *arguments, "--seq", "1,2,3,4,5,6"]
    subprocess.run(command, cwd=box.folder, env=box.env | {"ATTNBENCH_JOBS": "2"}, check=True)
    table = pd.read_csv(box.folder / "out.csv")
    assert (list(table.seq), set(table.status)) == ([1, 2, 3, 4, 5, 6], {"ok"})
    workers = [(box.folder / case_id).read_text().split() for case_id in table.case_id]
    assert all(compiled == timed for compiled, timed in workers)
    assert len({compiled for compiled, _ in workers}) > 1
    requests = json.loads((box.folder / "out.logs/profile.json").read_text())["requests"]
    assert requests["backend.drop_compiled"]["count"] == requests["backend.load"]["count"]  # after round 1 of 2


def bench(box, backend, name, *wrapper):
    command = [*wrapper, sys.executable, ROOT / "benchmarks/time_to_table.py", "--backend", backend, "--pass", name]
    env = box.env | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=box.folder, env=env, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def benchmarked(tmp_path_factory):
    """The benchmark's folder, what each pass printed, and the caches that the plugin saw."""
    box = Sandbox(tmp_path_factory.mktemp("benchmarked"))
    source = """
        import os, torch
        FRAMEWORK, LAYOUT = "torch", "BHSD"
        def prepare(case):
            return lambda *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=case.mask == "causal")
        with open("caches", "a") as file:
            print(os.environ.get("XDG_CACHE_HOME"), file=file)
    """
    _, plugin = box.plugin("caching", base=source)
    names = ("baseline-filled", "baseline-empty", "attnbench-empty", "serial", "attnbench-empty")
    printed = {name: bench(box, plugin, name) for name in names}
    bench(box, plugin, "edit-loop", "sh", "-c", 'trap "" INT; exec "$@"', "sh")  # as `&` does in a script
    return box.folder / "results/runs/bench", printed, set((box.folder / "caches").read_text().split())


@pytest.mark.slow
def test_the_benchmarks_passes_add_up_to_a_ratio_and_end_in_a_background_job(benchmarked):
    folder, printed, _ = benchmarked
    assert "Finish that pass first" in printed["baseline-filled"].stderr
    assert "times as fast" not in printed["baseline-empty"].stdout
    assert "With empty caches" in printed["attnbench-empty"].stdout
    found = json.loads((folder / "bench.json").read_text())
    baseline, ours = found["passes"]["baseline-empty"], found["passes"]["attnbench-empty"]
    assert baseline["timed_rows"] == ours["timed_rows"] == 2
    assert found["speed_up"] == {"empty": round(baseline["seconds"] / ours["seconds"], 2)}
    assert len(found["passes"]["edit-loop"]["saves"]) == 5


@pytest.mark.slow
def test_a_repeated_pass_is_compared_again_and_the_sides_share_no_cache(benchmarked):
    folder, _, caches = benchmarked
    ours, serial = (pd.read_csv(folder / f"{name}.csv").time_ms for name in ("attnbench-empty", "serial"))
    agreement = json.loads((folder / "bench.json").read_text())["passes"]["serial"]["agreement"]
    assert agreement["worst"] == pytest.approx((ours / serial - 1).abs().max(), abs=1e-5)
    assert caches == {f"{folder}/{side}/xdg" for side in ("cold-disk", "baseline", "attnbench")}


def test_with_little_memory_backends_take_turns_and_all_get_their_rows(box):
    source = """
        import attnbench, psutil
        def run(q, k, v):
            attnbench.note(detail=len(psutil.Process().parent().children()))
            return attention(q, k, v)
    """
    limit = "from attnbench.runtime.devices import cgroup\ncgroup.free_memory = lambda: 2**29"
    box.write("limit/sitecustomize.py", limit)
    backends = [word for name in "abc" for word in box.plugin(name, source)]
    outcome = box.compare(*backends, "--seq", "8,16", env=box.env | {"PYTHONPATH": f"limit:{box.env['PYTHONPATH']}"})
    assert outcome.table[["status", "detail"]].values.tolist() == [["ok", 1]] * 6
    assert "backends take turns" in outcome.err
