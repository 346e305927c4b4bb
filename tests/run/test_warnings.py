"""The warnings of a right row."""

from dataclasses import replace

import pytest

from attnbench.run.findings import Findings
from attnbench.run.warnings import warnings_about
from attnbench.runtime.devices import find_device
from attnbench.runtime.devices.cuda.gpu import Gpu
from attnbench.runtime.messages import CaseInfo, DeviceTimes, HostTimes

ROW = {"tflops": 500, "dtype": "float16", "gb_per_s": 100, "load": "rested", "cache": "cold", "launch": "eager"}
CASE = CaseInfo(
    buffer=None,
    flops=1,
    moved_bytes=1,
    is_weak_check=False,
    output_step=0.0,
)
HOST = HostTimes(wall_ms=1.1, wall_width=0.05, queued_ms=1.0)
TIMES = DeviceTimes(
    launches={},
    time_ms=1.0,
    time_low_ms=0.99,
    time_high_ms=1.01,
    samples=6,
    timer="cupti",
    computed=True,
    kernel_ms={},
    kernels_differ=False,
)


@pytest.mark.parametrize(
    ("figures", "facts", "warning"),
    [
        ({}, {}, None),
        ({"tflops": 1200}, {}, "above the GPU's peak"),
        ({"gb_per_s": 4000}, {}, "above the GPU's peak"),
        ({"gb_per_s": 4000, "cache": "warm"}, {}, None),
        ({}, {"times": (replace(TIMES, computed=False), HOST)}, "no device work"),
        ({}, {"times": (replace(TIMES, kernels_differ=True), HOST)}, "kernels differ between calls"),
        ({}, {"throttling": ["heat"]}, "throttled"),
        ({"tflops": 1500, "dtype": "fp8", "peak_tflops": 2000}, {}, None),
        ({"tflops": 1500, "dtype": "fp8", "peak_tflops": None}, {}, None),
        ({"tflops": 2500, "dtype": "fp8", "peak_tflops": 2000}, {}, "above the GPU's peak"),
        ({}, {"shared_device": True}, "GPU in use"),
        ({}, {"times": (replace(TIMES, time_high_ms=1.2), HOST)}, "wide interval"),
        ({}, {"times": (TIMES, replace(HOST, wall_width=0.3))}, "unsteady wall_ms"),
        ({}, {"times": (TIMES, replace(HOST, wall_ms=1.3))}, "unsteady wall_ms"),
        ({}, {"times": (TIMES, replace(HOST, queued_ms=3.0))}, "host-bound"),
        ({}, {"times": (TIMES, replace(HOST, queued_ms=None))}, "repeated calls are too fast"),
        ({}, {"times": (TIMES, replace(HOST, compiled=True))}, "compiled during timing"),
        ({}, {"reference": replace(CASE, is_weak_check=True)}, "weak check"),
    ],
)
def test_each_warning_is_raised_with_a_remedy(figures, facts, warning):
    device = replace(find_device("cpu"), peak_tflops=1000, peak_gbps=3000)
    findings = Findings(**{"reference": CASE, "times": (TIMES, HOST)} | facts)
    found = list(warnings_about(ROW | figures, findings, device))
    assert [text.partition(":")[0] for text in found] == ([warning] if warning else [])
    assert all("; " in text for text in found)


@pytest.mark.parametrize(
    ("dtype", "tflops", "clock_mhz", "is_accused"),
    [
        ("bfloat16", 175, 2790, False),
        ("bfloat16", 175, 2520, True),
        ("bfloat16", 190, 2790, True),
        ("float16", 250, 2520, False),
        ("float16", 340, 2520, True),
    ],
)
def test_a_geforce_is_held_to_the_clock_at_which_it_ran(dtype, tflops, clock_mhz, is_accused):
    """An RTX 4090 is rated at 2,520 MHz, with 165 TFLOP/s, or 330 when it sums in float16."""
    rated = {"name": "NVIDIA GeForce RTX 4090", "peak_tflops": 165.2, "top_clock_mhz": 2520}
    gpu = Gpu(index=0, vendor="nvidia", memory_bytes=1, **rated)
    findings = Findings(reference=CASE, times=(TIMES, HOST), clock_mhz=clock_mhz)
    assert bool(list(warnings_about(ROW | {"dtype": dtype, "tflops": tflops}, findings, gpu))) == is_accused
