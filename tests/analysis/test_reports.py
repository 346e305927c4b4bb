"""Statistics, ranking, gates and warnings, on figures whose answers are known."""

import random

import pytest

from attnbench.analysis.answer.contests import contests_of
from attnbench.analysis.gates import verdict
from attnbench.analysis.investigation.kernels import same_kernel_as
from attnbench.analysis.ranking import ranked
from attnbench.plan.gates import Gate
from attnbench.problem.case import properties
from attnbench.results.columns import COLUMNS
from attnbench.runtime.devices import is_model
from attnbench.runtime.devices.cuda.gpu import Gpu, form_factor
from attnbench.runtime.devices.cuda.tracer import BEGIN, END, Record, samples_from
from attnbench.runtime.worker.median import estimate
from attnbench.ui.terminal.tables import print_tables
from support import make_case


def row(backend="a", time=1.0, spread=0.0, **values):
    figures = {"time_ms": time, "time_low_ms": time - spread, "time_high_ms": time + spread, "queued_ms": time}
    usual = {"case_id": "c1", "variant": "default", "status": "ok", "timer": "cupti", "load": "rested", "cache": "cold"}
    return dict.fromkeys(COLUMNS) | properties(make_case()) | usual | figures | {"backend": backend} | values


@pytest.mark.parametrize(("count", "low", "high"), [(6, 1, 6), (10, 2, 9), (20, 6, 15), (100, 40, 61)])
def test_interval_has_the_textbook_ranks(count, low, high):
    assert estimate(range(count, 0, -1)) == ((count + 1) / 2, low, high)


def test_interval_covers_a_skewed_distributions_median():
    draw = random.Random(0)
    estimates = [estimate([draw.lognormvariate(0, 1) for _ in range(20)]) for _ in range(2000)]
    assert 0.94 < sum(found.low <= 1 <= found.high for found in estimates) / 2000 < 0.98


def test_busy_time_is_the_union_of_what_lies_between_the_fences():
    spans = [
        (0, 5, "flush"),
        (10, 11, BEGIN),
        (20, 50, "a"),
        (30, 40, "b"),
        (45, 60, "c"),
        (90, 100, "d"),
        (200, 201, END),
    ]
    spans += [(300, 301, BEGIN), (310, 315, "memcpy"), (400, 401, END)]
    records = [Record(start * 10**6, end * 10**6, name, not name.startswith("mem")) for start, end, name in spans]
    first, second = samples_from(records[::-1])
    assert (first.milliseconds, first.computed) == (50, True)
    assert first.kernels == (("a", 30), ("b", 10), ("c", 15), ("d", 10))
    assert (second.milliseconds, second.computed) == (5, False)


def test_ties_do_not_chain():
    rows = [row("c", 1.2, 0.06), row("a", 1.0, 0.06), row("b", 1.1, 0.06), row("d", 2.0), row("e", 2.01)]
    assert [(rank, entry["backend"]) for rank, entry in ranked(rows)] == [
        (1, "a"),
        (1, "b"),
        (3, "c"),
        (4, "d"),
        (4, "e"),
    ]


def test_timers_loads_and_caches_are_never_ranked_together(capsys):
    print_tables(
        contests_of([row("a"), row("b", 2, timer="host"), row("c", 3, load="sustained"), row("d", 4, cache="warm")])
    )
    assert capsys.readouterr().out.count("1.00×") == 4


def test_same_kernel_needs_a_telling_name():
    name = "pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<128, 128, 32, 4>>"
    flash, wrapped = (
        row("a", kernels=name, kernel_ms="1"),
        row("b", kernels=f"memset | {name}", kernel_ms="0.01 | 0.99"),
    )
    assert same_kernel_as(wrapped, [flash]) is flash
    assert not same_kernel_as(row("c", kernels=name + "x", kernel_ms="1"), [flash])
    assert not same_kernel_as(row("c", kernels="fusion", kernel_ms="1"), [row("d", kernels="fusion", kernel_ms="1")])


GATES = [
    Gate("output_diff", "max", 0.01),
    Gate("queued_ms", "min_speedup", 1.5),
    Gate("total_mem_mib", "max_ratio", 1.1),
]
GOOD = {"backend": "mine", "time": 1.0, "output_diff": 0.001, "total_mem_mib": 105}


@pytest.mark.parametrize(
    ("candidates", "passed"),
    [
        ([GOOD], True),
        ([GOOD | {"time": 1.5}], False),
        ([GOOD | {"total_mem_mib": 111}], False),
        ([GOOD | {"total_mem_mib": None}], False),
        ([GOOD | {"status": "wrong"}], False),
        ([GOOD | {"variant": "fast", "output_diff": 0.1}, GOOD | {"variant": "exact", "time": 3.0}], False),
        ([GOOD | {"variant": "fast", "output_diff": 0.1}, GOOD], True),
        ([GOOD, GOOD | {"backend": "other", "time": 3.0}], False),
        ([], False),
    ],
)
def test_one_variant_must_pass_every_gate(candidates, passed):
    rows = [row("base", 2.0, total_mem_mib=100), *(row(**values) for values in candidates)]
    assert verdict(GATES, rows, "base")["passed"] is passed


def test_a_gate_that_never_ran_or_lacks_its_baseline_fails():
    assert not verdict([Gate("gradient_diff", "max", 1)], [row("base"), row(**GOOD)], "base")["passed"]
    assert not verdict(GATES[:1], [row("base", status="oom"), row(**GOOD)], "base")["passed"]


@pytest.mark.parametrize(
    ("name", "form", "accepted", "refused"),
    [
        ("NVIDIA H100 80GB HBM3", "SXM", "h100 H100-SXM", "h10 h200 h100-pcie"),
        ("NVIDIA H100 PCIe", "PCIe", "h100 h100-pcie", "h100-sxm"),
        ("NVIDIA A100-SXM4-80GB", "SXM", "a100", "a10"),
        ("NVIDIA GH200 144G HBM3e", "", "gh200", "h200"),
    ],
)
def test_gpus_are_told_apart(name, form, accepted, refused):
    assert form_factor(name) == form
    gpu = Gpu(index=0, name=name, vendor="", memory_bytes=0, form_factor=form, bus_id="", top_clock_mhz=0)
    assert all(is_model(gpu, model) for model in accepted.split())
    assert not any(is_model(gpu, model) for model in refused.split())
