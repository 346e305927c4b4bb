"""`make results`, with a list of tiny runs on the CPU, and with the real list where nothing has to run."""

import shlex
import signal
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import renew_results
from attnbench.errors import InputError
from attnbench.plan.builtin import builtin_scenarios
from attnbench.runtime.devices import stand_ins
from support import ROOT, wait_until

HANGS = """
    import pathlib, time
    def prepare(case):
        if case.seq == 16 and pathlib.Path("hang").exists():
            pathlib.Path("hanging").touch()
            time.sleep(500)
        return run
"""


@pytest.fixture
def renew(box, monkeypatch, capsys):
    """Renews `tiny`, with the preloaded command in place of a new interpreter. Returns the status and the output."""

    def attnbench(arguments):
        if status := box.run(*arguments).code:
            raise renew_results.NotStored(f"exited with {status}.")

    def renew(*options):
        status = renew_results.main(["--list", "runs.toml", "--device", "cpu", *options])
        return status, capsys.readouterr().out

    plugins = shlex.join([*box.plugin("steady", HANGS), *box.plugin("needy", "import its_library")])
    box.write("its_library.py", "")
    box.write("runs.toml", f'[runs]\nbad = "compare nowhere"\ntiny = "compare {plugins} --heads 1 --seq 8,16"')
    monkeypatch.chdir(box.folder)
    monkeypatch.setattr(renew_results, "_attnbench", attnbench)
    return renew


def test_a_run_that_fails_or_loses_a_backend_leaves_the_stored_file(box, renew):
    stored = box.folder / "results/cpu/tiny.csv"
    box.write("results/cpu/bad.csv", "kept")
    status, said = renew()
    assert (status, list(pd.read_csv(stored).status)) == (1, ["ok"] * 4)
    assert "bad: not stored" in said
    assert (box.folder / "results/cpu/bad.csv").read_text() == "kept"

    before = stored.read_bytes()
    (box.folder / "its_library.py").unlink()
    status, said = renew("--only", "tiny", "--seq", "4")  # this draft's third case must not reach the file below
    assert (status, stored.read_bytes()) == (1, before)
    assert "needy (0, was 2)" in said
    assert renew("--only", "tiny", "--accept-fewer")[0] == 0
    assert sorted(pd.read_csv(stored).status) == ["ok", "ok", "unavailable", "unavailable"]


def test_an_interrupted_renewal_loses_nothing_and_goes_on(box, renew):
    stored = box.folder / box.write("mine/tiny.csv", "kept")
    box.write("hang", "")
    options = ("--only", "tiny", "--folder", "mine")
    command = [sys.executable, ROOT / "tools/renew_results.py", "--list", "runs.toml", "--device", "cpu", *options]
    with subprocess.Popen(command, env=box.env, stdout=subprocess.PIPE, text=True) as process:
        wait_until((box.folder / "hanging").exists)
        process.send_signal(signal.SIGINT)
        assert 'SCENARIO="tiny"' in process.communicate(timeout=120)[0]
    assert (process.returncode, stored.read_text()) == (130, "kept")
    (box.folder / "hang").unlink()
    assert renew(*options)[0] == 0
    assert list(pd.read_csv(stored).status) == ["ok"] * 4
    assert not list(box.folder.glob("results/runs/*/*.csv"))


def test_another_devices_file_is_never_replaced_and_an_unknown_run_is_refused(box, renew):
    box.write("h100/tiny.csv", "device\nNVIDIA H100 PCIe\n")
    assert "from another device (NVIDIA H100 PCIe)" in renew("--only", "tiny", "--folder", "h100")[1]
    with pytest.raises(InputError, match="tiny"):
        renew("--only", "tinny")


@pytest.mark.parametrize(
    ("name", "folder"),
    [("NVIDIA H100 80GB HBM3", "h100"), ("NVIDIA H100 PCIe", "h100-pcie"), ("NVIDIA GeForce RTX 4090", "rtx-4090")],
)
def test_each_model_of_gpu_has_a_folder_of_its_own(tmp_path, name, folder):
    for stored in ("h100/default.csv", "runs/earlier.csv"):
        (tmp_path / stored).parent.mkdir()
    (tmp_path / "h100/default.csv").write_text("device\nNVIDIA H100 80GB HBM3\n")
    (tmp_path / "runs/earlier.csv").write_text("device\nNVIDIA H100 PCIe\n")
    assert renew_results.folder_for(replace(stand_ins("cuda", None)[0], name=name), tmp_path) == tmp_path / folder


def test_the_list_has_every_stored_file_and_names_only_real_scenarios():
    runs = renew_results.read_runs(renew_results.LIST)
    stored = {path.stem for path in ROOT.glob("results/*/*.csv") if path.parent.name != "runs"}
    assert stored <= set(runs)
    named = {run.arguments[1] for run in runs.values() if run.arguments[0] == "compare"}
    assert {name for name in named if not name.startswith("-")} <= set(builtin_scenarios())
