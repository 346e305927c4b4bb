"""Several devices in one run, with shares of the CPU standing in for GPUs."""

import os
import shutil
import signal

import pandas as pd
import psutil
import pytest

from attnbench.errors import InputError
from attnbench.runtime.devices import KINDS, device_class, find_devices, stand_ins
from attnbench.runtime.devices.base import usable_cores
from attnbench.runtime.devices.cuda.gpu import Gpu
from sharing import FOUR_CASES, HANGS, running
from support import wait_until

two_cores = pytest.mark.skipif(len(usable_cores()) < 2, reason="needs two cores")
UUID = "8932f937-d72c-4106-c12f-20bd9faed9f6"


@two_cores
def test_a_case_stays_on_one_device_through_ctrl_c_and_resume(box):
    arguments = (*box.plugin("first"), *box.plugin("second", HANGS.format(seq=32)), *FOUR_CASES)
    box.compare(*box.plugin("first"), *FOUR_CASES, device="cpu:0,cpu:1")
    box.write("hang", "")
    with running(box, "compare", "--device", "cpu:0,cpu:1", "--out", "out.csv", "--resume", *arguments) as command:
        wait_until((box.folder / "hanging").exists)
        family = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(signal.SIGINT)
        command.communicate(timeout=120)
    assert command.returncode == 130
    assert not psutil.wait_procs(family, timeout=30)[1]
    before = pd.read_csv(box.folder / "out.csv")
    assert set(before.status) == {"ok"}
    assert list(before[before.seq == 32].backend) == ["first"]

    (box.folder / "hang").unlink()
    shutil.copy(box.folder / "out.csv", box.folder / "moved.csv")
    same = box.compare(*arguments, "--resume", device="cpu:1,cpu:0").table
    moved = box.compare(*arguments, "--resume", device="cpu:2,cpu:3", out="moved.csv").table
    for after in (same, moved):
        assert list(after.status) == ["ok"] * 8
        assert set(after.groupby("case_id").device_id.nunique()) == {1}
    assert set(same.device_id) == {"cpu:0", "cpu:1"}
    assert set(before.time_ms) <= set(same.time_ms)
    finished = before[before.duplicated("case_id", keep=False)]
    assert set(finished.time_ms) <= set(moved.time_ms)


@two_cores
def test_an_interrupt_that_the_system_hands_to_another_thread_ends_the_run(box):
    arguments = (*box.plugin("slow", HANGS.format(seq=32)), *FOUR_CASES)
    box.write("hang", "")
    with running(box, "compare", "--device", "cpu:0,cpu:1", *arguments) as command:
        wait_until((box.folder / "hanging").exists)
        other = next(one.id for one in psutil.Process(command.pid).threads() if one.id != command.pid)
        os.kill(other, signal.SIGINT)  # Linux then prefers that thread
        assert command.wait(timeout=30) == 130


@two_cores
def test_devices_get_cores_of_their_own_and_one_alone_gets_all():
    first, second = find_devices("cpu:0,cpu:1", None)
    assert first.cores and second.cores and not set(first.cores) & set(second.cores)
    (alone,) = find_devices("cpu:1", None)
    assert (str(alone), alone.cores) == ("cpu:1", usable_cores())


def test_each_kind_tells_its_defaults_without_being_present():
    found = {kind: (device_class(kind).usual_dtype, device_class(kind).default_cache) for kind in KINDS}
    assert found == {"cuda": ("bfloat16", "cold"), "cpu": ("float32", "warm")}


def test_a_gpu_on_another_node_gets_its_default_dtype_by_its_name():
    found = [stand_ins(None, gpu)[0].default_dtype for gpu in ("t4", "v100-32gb", "rtx4090", "h100", None)]
    assert found == ["float16", "float16", "bfloat16", "bfloat16", "bfloat16"]


@pytest.mark.parametrize("spelling", ["cpu,cpu:0", "cpu:0,cuda:1", "cpu:0,", "all,cpu", "cpu:x"])
def test_a_bad_list_of_devices_is_refused(spelling):
    with pytest.raises(InputError, match="device"):
        find_devices(spelling, None)


@pytest.mark.parametrize(
    ("visible", "name", "expected"),
    [
        ("", "H100", "1"),
        ("2,0", "H100", "0"),
        ("0, 2,-1,1", "H100", "2"),
        ("GPU-11111111,GPU-8932f937", "H100", "GPU-8932f937"),
        (f"MIG-1111,MIG-2222,MIG-{UUID}", "H100", f"MIG-{UUID}"),
        ("", "H100 MIG 1g.10gb", f"MIG-{UUID}"),
    ],
)
def test_the_workers_of_the_second_gpu_see_it_alone(monkeypatch, visible, name, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpu = Gpu(index=1, name=name, uuid=UUID, vendor="nvidia", memory_bytes=1)
    assert gpu.environment() == {"CUDA_VISIBLE_DEVICES": expected}
