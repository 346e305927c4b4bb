"""GPUs and drivers that are not here, behind a stand-in for the driver's library. The figures are from data sheets."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT, SMALL

H100 = {"name": "NVIDIA H100 80GB HBM3", "capability": (9, 0), "sms": 132, "mhz": 1980}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["gcc", "-shared", "-fPIC", ROOT / "tests/fake_driver.c", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def insert(box, library):
    def insert(name, capability, sms=80, mhz=1500, cuda=13000, mode=0, mps=None, memory=(2619, 5120), integrated=0):
        attributes = {13: mhz * 1000, 16: sms, 18: integrated, 20: mode, 75: capability[0], 76: capability[1]}
        attributes |= {36: memory[0] * 1000, 37: memory[1]}
        attributes |= {} if mps is None else {133: mps}
        described = ";".join([name, str(cuda), *(f"{key}={value}" for key, value in attributes.items())])
        box.env |= {"LD_LIBRARY_PATH": str(library), "FAKE_GPU": described}

    return insert


def python(box, expression, before=""):
    code = f"import json\nfrom attnbench.runtime.devices import *\n{before}\nprint(json.dumps({expression}))"
    done = subprocess.run([sys.executable, "-c", code], env=box.env, cwd=box.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def without_make(env):
    """The suite may itself run under `make test LATEST=1`."""
    inherited = ("MAKE", "MFLAGS", "ATTNBENCH_CUDA", "ATTNBENCH_LATEST", "LATEST")
    return {name: value for name, value in env.items() if not name.startswith(inherited)}


def make_setup(box, *arguments, installed=None):
    """What the real Makefile asks pip for, or its refusal."""
    venv = box.folder / "venv"
    for installer in ("pip", "uv"):
        box.write(f"venv/bin/{installer}", f'#!/bin/sh\necho "$@" > {box.folder}/asked')
        (venv / "bin" / installer).chmod(0o755)
    if installed:
        (venv / f".{installed}").touch()
        os.utime(venv / f".{installed}", (0, 0))
    env = without_make(box.env)
    command = ["make", "-C", ROOT, "setup", f"VENV={venv}", f"BOOTSTRAP={sys.executable}", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert (box.folder / "asked").exists() == (done.returncode == 0)
    return done.stderr if done.returncode else (box.folder / "asked").read_text().split()[-1]


@pytest.mark.parametrize(
    ("gpu", "arguments", "installed", "expected"),
    [
        (H100, ["GPU=h100"], None, ".[cuda]"),
        (H100 | {"cuda": 12020}, [], None, ".[cuda12]"),
        (H100, [], "cuda12", ".[cuda12]"),  # the driver has been upgraded since
        (H100 | {"cuda": 12040}, [], "cuda", "Remove it"),
        (H100 | {"cuda": 12040}, ["CUDA=13"], None, "runs CUDA 12 at most"),
        (H100 | {"cuda": 11020}, [], None, "runs CUDA 11 at most"),
        ({"name": "Tesla V100-SXM2-32GB", "capability": (7, 0)}, [], None, ".[cuda12]"),
        ({"name": "Tesla P100-PCIE-16GB", "capability": (6, 0)}, [], None, "compute capability 6.0"),
        ({"name": "NVIDIA GeForce RTX 4090", "capability": (8, 9)}, ["GPU=rtx4090"], None, ".[cuda]"),
        ({"name": "NVIDIA GeForce RTX 4090", "capability": (8, 9)}, ["GPU=rtx409"], None, "found NVIDIA GeForce"),
        (None, ["ARGS=decode --seq 8"], None, ".[cpu]"),
        (None, ["GPU=h100"], None, "found no GPU"),
        (None, ["ARGS=--slurm"], "cpu", "Add CUDA=13"),
        (None, ["ARGS=--slurm --device cpu"], None, ".[cpu]"),
        (None, ["GPU=h100", "ARGS=--slurm", "CUDA=12"], "cpu", ".[cuda12]"),
        (None, ["GPU=h100", "ARGS=--slurm"], "cuda", ".[cuda]"),
        (None, ["CUDA=11"], None, "to 12 or 13"),
        (H100, ["LATEST=1"], "cuda", ".[cuda-latest]"),
        (H100 | {"cuda": 12040}, ["LATEST=1"], None, ".[cuda12-latest]"),
        (None, ["LATEST=yes"], None, "write LATEST=1"),
        (None, ["LATEST=1", "PYTHON=python3"], None, "Choose one"),
    ],
)
def test_make_installs_what_the_gpu_can_run_or_refuses_first(box, insert, gpu, arguments, installed, expected):
    box.env["CUDA_VISIBLE_DEVICES"] = ""  # hides a real GPU
    if gpu:
        insert(**gpu)
    assert expected in make_setup(box, *arguments, installed=installed)


def test_the_newest_releases_and_the_tested_ones_have_an_environment_each(box):
    def interpreter(*arguments):
        command = ["make", "-C", ROOT, "--dry-run", "--old-file=setup", "--no-print-directory", "compare", *arguments]
        return subprocess.check_output(command, env=without_make(box.env), text=True).split()[0]

    assert interpreter() == interpreter("LATEST=0") == ".venv/bin/python"
    assert interpreter("LATEST=1") == ".venv-latest/bin/python"


@pytest.mark.parametrize(
    ("gpu", "dtype", "gb_per_s"),
    [
        ({"name": "Tesla T4", "capability": (7, 5), "memory": (5001, 256)}, "float16", 320),
        ({"name": "Tesla V100-SXM2-32GB", "capability": (7, 0), "memory": (877, 4096)}, "float16", 900),
        ({"name": "NVIDIA GB10", "capability": (12, 1), "memory": (8533, 256), "integrated": 1}, "bfloat16", 273),
        ({"name": "Orin", "capability": (8, 7), "memory": (1300, 256), "integrated": 1}, "bfloat16", None),
    ],
)
def test_the_default_dtype_and_the_bandwidth_suit_the_gpu(box, insert, gpu, dtype, gb_per_s):
    insert(**gpu)
    found = python(box, "[gpu.default_dtype, gpu.peak_gbps]", "gpu = find_device()")
    assert found == [dtype, gb_per_s and pytest.approx(gb_per_s, rel=0.005)]


@pytest.mark.parametrize(
    ("name", "capability", "sms", "mhz", "peaks"),
    [
        ("NVIDIA GeForce RTX 3090", (8, 6), 82, 1695, [71, 71, None]),
        ("NVIDIA GeForce RTX 4090", (8, 9), 128, 2520, [165.2, 165.2, None]),
        ("NVIDIA GeForce RTX 5090", (12, 0), 170, 2407, [209.5, 209.5, None]),
        ("NVIDIA A10", (8, 6), 72, 1695, [125, 125, None]),
        ("NVIDIA A10G", (8, 6), 80, 1710, [70, 70, None]),
        ("NVIDIA A100-SXM4-80GB", (8, 0), 108, 1410, [312, 312, None]),
        ("NVIDIA L4", (8, 9), 58, 2040, [121, 121, 242]),
        ("NVIDIA L40", (8, 9), 142, 2490, [181, 181, 362]),
        ("NVIDIA RTX 6000 Ada Generation", (8, 9), 142, 2505, [364, 364, 728]),
        ("NVIDIA H100 80GB HBM3", (9, 0), 132, 1830, [989, 989, 1979]),
        ("NVIDIA H20", (9, 0), 78, 1850, [148, 148, 296]),
        ("Tesla T4", (7, 5), 40, 1590, [65, None, None]),
        ("NVIDIA Z900", (15, 0), 300, 2000, [None, None, None]),
    ],
)
def test_a_peak_is_the_data_sheets_or_none(box, insert, name, capability, sms, mhz, peaks):
    insert(name, capability, sms, mhz)
    found = python(box, "[find_device().ceiling_tflops(dtype, '') for dtype in ('float16', 'bfloat16', 'fp8')]")
    assert found == [peak and pytest.approx(peak, rel=0.005) for peak in peaks]


@pytest.mark.parametrize("command", ["compare", "check", "doctor"])
def test_a_gpu_for_one_process_is_refused_at_once(box, insert, command):
    insert(**H100, mode=3)
    plugin = box.plugin("mine")
    outcome = box.run(command, *(plugin if command == "compare" else plugin[1:]))
    assert outcome.code == 2
    assert "exclusive-process mode" in outcome.err
    assert "--compute-mode=DEFAULT" in outcome.err
    assert not list(box.folder.rglob("*.log"))


def test_under_mps_such_a_gpu_takes_several(box, insert):
    insert(**H100, mode=3, mps=1)
    assert python(box, "find_device().vet(print)") is None


def test_a_mig_slice_is_called_one_and_has_no_peak_bandwidth(box, insert):
    insert(**H100)
    assert python(box, "find_device().peak_gbps") == pytest.approx(3350, rel=0.005)
    insert(**H100 | {"name": "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "sms": 16})
    outcome = box.compare("--gpu", "h100", *box.plugin("mine"), *SMALL, device="cuda")
    assert "MIG slice" in outcome.err
    assert outcome.table.peak_gb_per_s.isna().all()


def test_an_older_pynvml_still_tells_of_throttling(box, insert):
    insert(**H100)
    source = """
        class NVMLError(Exception): pass
        def nvmlInit(): pass
        def nvmlSystemGetDriverVersion(): return b"535.104"
        def nvmlDeviceGetHandleByPciBusId(bus): return bus.decode()
        def nvmlDeviceGetCurrentClocksThrottleReasons(handle): return 4
    """
    box.write("pynvml.py", source)
    found = python(box, "[gpu.driver, gpu.throttling(1200), gpu.throttling(1980)]", "gpu = find_device()")
    assert found == ["535.104", ["power limit"], []]


@pytest.mark.parametrize(
    ("variables", "fraction"),
    [({}, 0.95), ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, 0.5), ({"XLA_CLIENT_MEM_FRACTION": "0.4"}, 0.4)],
)
def test_jax_takes_the_users_share_of_memory(box, variables, fraction):
    box.env |= variables
    source = "import jaxlib.xla_client, attnbench\n"
    source += "def prepare(case):\n"
    source += (
        "    attnbench.note(detail=str(jaxlib.xla_client.generate_pjrt_gpu_plugin_options()['memory_fraction']))\n"
    )
    source += "    return run"
    assert box.compare(*box.plugin("mine", source), *SMALL).rows.detail["mine"] == fraction


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5", "XLA_CLIENT_MEM_FRACTION": "0.5"}, "JAX refuses your settings"),
        ({"JAX_PLATFORMS": "cpu"}, "JAX_PLATFORMS=cpu keeps JAX off cuda"),
    ],
)
def test_a_setting_that_keeps_jax_off_the_gpu_is_named(box, variables, words):
    box.env |= variables
    opening = "from attnbench.runtime.frameworks import open_framework\n"
    opening += "try: open_framework('jax', 'cuda')\nexcept ImportError as error: reason = str(error)"
    assert words in python(box, "reason", opening)
