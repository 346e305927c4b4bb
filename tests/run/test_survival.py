"""Faults in workers, and the death of the coordinator, with real processes."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from support import SMALL, wait_until

TWO_CASES = ("--heads", "2", "--head-dim", "16", "--seq", "16,32")
HANGS_ON_SECOND_CASE = """
    import os, subprocess, time, ctypes
    calls = iter(range(10**9))
    def run(q, k, v):
        if q.shape[2] == 32 and next(calls) and os.path.exists("hang"):
            subprocess.Popen(["sleep", "600"])
            open("hanging", "w").close()
            ctypes.PyDLL(None).sleep(600)  # in C, holding the GIL
        return attention(q, k, v)
"""


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("fatal_call", [0, 1, 6], ids=["compiling", "checking", "timing"])
def test_a_worker_that_dies_or_hangs_is_replaced_for_its_next_case(box, fatal_call):
    faults = {
        "segfault": ("ctypes.string_at(0)", "crashed", "signal 11"),
        "exit": ("os._exit(7)", "crashed", "status 7"),
        "hang": ("time.sleep(600)", "timeout", "raise --timeout"),
    }
    source = """
        import ctypes, os, time
        calls = iter(range(10**9))
        def run(q, k, v):
            if q.shape[2] == 16 and next(calls) == {}:
                {}
            return attention(q, k, v)
    """
    backends = [box.plugin(name, source.format(fatal_call, fault)) for name, (fault, *_) in faults.items()]
    rows = box.compare(*sum(backends, ()), *TWO_CASES, "--timeout", "2").table.set_index(["backend", "seq"])
    for name, (_, status, reason) in faults.items():
        assert (rows.status[name, 16], rows.status[name, 32]) == (status, "ok")
        assert reason in rows.reason[name, 16]
    for name in ("segfault", "hang"):  # the log shows where it happened
        assert f"{name}.py" in (box.folder / rows.reason[name, 16].partition("Log: ")[2]).read_text()


def test_a_hang_in_import_is_paid_for_once(box):
    hanging = box.plugin("stuck", "import time\nopen('imports', 'a').write('x')\ntime.sleep(600)")
    table = box.compare(*hanging, *box.plugin("fine"), *TWO_CASES, "--timeout", "2").table
    assert table.groupby("backend").status.agg(set).to_dict() == {"stuck": {"timeout"}, "fine": {"ok"}}
    assert (box.folder / "imports").read_text() == "x"


def test_a_flood_of_output_corrupts_nothing_and_does_not_fill_the_disk(box):
    source = """
        import os
        for _ in range(100):
            os.write(1, b'{"result": {}}\\n' * 70_000)
        def run(q, k, v):
            print("\\x1b[2Jchatter")
            return attention(q, k, v)
    """
    outcome = box.compare(*box.plugin("loud", source), *SMALL)
    assert outcome.rows.status["loud"] == "ok"
    assert "chatter" not in outcome.out + outcome.err
    assert (box.folder / "out.logs/loud.log").stat().st_size < 20 << 20


def test_host_out_of_memory_is_believed_only_alone(box):
    greedy = box.plugin("greedy", "def run(q, k, v): return np.ones(1 << 50, 'u1')")
    neighbour = box.plugin("neighbour", "import os\nopen('neighbour', 'w').write(str(os.getpid()))")
    source = """
        import os, time
        def run(q, k, v):
            while not (os.path.exists("neighbour") and (pid := open("neighbour").read())):
                time.sleep(0.05)
            if os.path.exists(f"/proc/{pid}"):
                raise MemoryError
            return attention(q, k, v)
    """
    rows = box.compare(*neighbour, *greedy, *box.plugin("crowded", source), *SMALL).rows
    assert rows.status.to_dict() == {"neighbour": "ok", "greedy": "oom", "crowded": "ok"}


def test_a_case_far_beyond_the_memory_is_not_attempted(box):
    row = box.compare(*box.plugin("fine"), "--batch", "4096", "--heads", "32", "--head-dim", "128").rows.loc["fine"]
    assert row.status == "oom"
    assert "smaller shape" in row.reason


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_nothing_is_left_or_lost_when_the_coordinator_is_stopped(box, ending):
    arguments = (*box.plugin("slow", HANGS_ON_SECOND_CASE), *TWO_CASES)
    box.write("hang", "")
    shared_before = set(Path("/dev/shm").iterdir())
    with box.start("compare", "--device", "cpu", "--out", "out.csv", *arguments) as coordinator:
        wait_until((box.folder / "hanging").exists)
        family = psutil.Process(coordinator.pid).children(recursive=True)
        assert "sleep" in [process.name() for process in family]
        coordinator.send_signal(ending)
        _, err = coordinator.communicate(timeout=60)
    wait_until(lambda: not any(map(is_running, family)))
    if ending != signal.SIGKILL:
        assert coordinator.returncode == 130
        assert "--resume" in err
    assert "Traceback" not in err
    assert not [path for path in set(Path("/dev/shm").iterdir()) - shared_before if not path.name.startswith("__KMP")]
    first = pd.read_csv(box.folder / "out.csv")
    assert list(first.status) == ["ok"]

    (box.folder / "hang").unlink()
    finished = box.compare(*arguments, "--resume").table
    assert list(finished.status) == ["ok", "ok"]
    assert finished.time_ms[0] == first.time_ms[0]


def test_an_interrupt_while_compiling_leaves_nothing(box):
    stuck = box.plugin(
        "stuck", "import time\ndef prepare(case):\n    open('hanging', 'w').close()\n    time.sleep(600)"
    )
    with box.start("compare", "--device", "cpu", *stuck, *TWO_CASES) as coordinator:
        wait_until((box.folder / "hanging").exists)
        family = psutil.Process(coordinator.pid).children(recursive=True)
        coordinator.send_signal(signal.SIGINT)
        assert coordinator.wait(timeout=60) == 130
    assert not any(map(is_running, family))


def test_an_interrupt_during_the_turns_keeps_the_rows_that_failed_their_check(box):
    source = """
        import time
        calls = iter(range(10**9))
        def run(q, k, v):
            if next(calls) == 9:
                open("hanging", "w").close()
                time.sleep(600)
            return attention(q, k, v)
    """
    plugins = *box.plugin("doubled", "def run(q, k, v): return 2 * attention(q, k, v)"), *box.plugin("stuck", source)
    with box.start("compare", "--device=cpu", *plugins, "--heads=1", "--seq=8", "--out=out.csv") as coordinator:
        wait_until((box.folder / "hanging").exists)
        coordinator.send_signal(signal.SIGINT)
        assert coordinator.wait(timeout=60) == 130
    assert pd.read_csv(box.folder / "out.csv").set_index("backend").status.to_dict() == {"doubled": "wrong"}


def test_two_runs_on_one_device_wait_for_each_other(box):
    arguments = ("compare", "--device", "cpu", *TWO_CASES)
    box.write("hang", "")
    with box.start(*arguments, *box.plugin("slow", HANGS_ON_SECOND_CASE), "--out", "first.csv") as first:
        try:
            wait_until((box.folder / "hanging").exists)
            assert "another run is writing" in box.run(*arguments, "--out", "first.csv", "--resume").err
            second = box.start(*arguments, *box.plugin("fine"), "--out", "second.csv")
            assert any("waiting for it to finish" in line for line in second.stderr)
            assert not psutil.Process(second.pid).children()
        finally:
            first.terminate()
    assert "2 ok" in second.communicate(timeout=120)[0]


def test_a_full_disk_is_a_clear_error_and_keeps_the_rows(box):
    arguments = (*box.plugin("fine"), "--heads", "1", "--head-dim", "2", "--seq", "1", "--logit-gain", "1,2,3,4,5,6")
    # Set by the command's own interpreter: preexec_fn would fork this process, in which JAX may have threads.
    box.write("limit/sitecustomize.py", "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (2600, 2600))")
    outcome = box.compare(*arguments, env=box.env | {"PYTHONPATH": f"limit:{box.env['PYTHONPATH']}"})
    assert outcome.code == 1
    assert "cannot write out.csv" in outcome.err
    assert 0 < len(outcome.table) < 6
    assert outcome.table.started_at.notna().all()
    assert list(box.compare(*arguments, "--resume").table.status) == ["ok"] * 6


def test_arrays_do_not_pass_through_dev_shm(box):
    source = """
        import attnbench
        def run(q, k, v):
            attnbench.note(detail=" ".join(line.split()[5] for line in open("/proc/self/maps") if " rw-s " in line))
            return attention(q, k, v)
    """
    assert box.compare(*box.plugin("maps", source), *SMALL).rows.detail["maps"] == "/memfd:attnbench"


def test_other_workers_are_frozen_while_a_row_is_measured(box):
    neighbour = box.plugin("neighbour", "import os\nopen('neighbour', 'w').write(str(os.getpid()))")
    source = """
        import itertools, attnbench, psutil
        calls = itertools.count()
        def run(q, k, v):
            if next(calls) > 3:
                attnbench.note(detail=psutil.Process(int(open("neighbour").read())).status())
            return attention(q, k, v)
    """
    assert "stopped" in box.compare(*neighbour, *box.plugin("watcher", source), *SMALL).rows.detail["watcher"]


def test_the_references_death_is_not_held_against_a_backend(box):
    source = """
        import itertools, os, psutil
        calls = itertools.count()
        def run(q, k, v):
            if next(calls) == 4 and not os.path.exists("killed"):
                open("killed", "w").close()
                siblings = psutil.Process().parent().parent().children()
                next(p for p in siblings if "attnbench.judge.server" in p.cmdline()).kill()
            return attention(q, k, v)
    """
    outcome = box.compare(*box.plugin("innocent", source), *TWO_CASES, new_python=True)  # for its command line
    assert outcome.table.status.to_list() == ["ok", "ok"]
    assert (box.folder / "killed").exists()


def test_a_long_compilation_is_cut_into_rounds_that_each_save_their_rows(box):
    source = """
        import time
        def prepare(case):
            open("saved", "a").write(f"{len(open('out.csv').readlines()) - 1} ")
            time.sleep(0.15)
            return attention
    """
    arguments = ["compare", "--device", "cpu", "--out", "out.csv", *box.plugin("slow", source), "--seq", "1,2,3,4,5,6"]
    script = """
        from attnbench.ui.cli import main
        from attnbench.run import compiling
        compiling._LONGEST_S = 0.1
        main()
    """
    subprocess.run([sys.executable, box.write("short.py", script), *arguments], cwd=box.folder, env=box.env, check=True)
    assert sorted(pd.read_csv(box.folder / "out.csv").query("status == 'ok'").seq) == [1, 2, 3, 4, 5, 6]
    assert (box.folder / "saved").read_text().split().count("0") < 6  # not all were compiled before the first row
