"""The figures by name, in the order of the page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from attnbench.analysis.report.charts.canvas import Canvas
from attnbench.analysis.report.charts.host import draw_host
from attnbench.analysis.report.charts.metric import draw_metric
from attnbench.analysis.report.charts.palette import Looks
from attnbench.analysis.report.charts.phases import draw_phases
from attnbench.analysis.report.charts.winners import draw_winners
from attnbench.analysis.report.metrics import BANDWIDTH, MEMORY, ROOFLINE, TFLOPS, TIME
from attnbench.analysis.report.sweeps import Sweep


@dataclass(frozen=True)
class Chart:
    heading: str
    draw: Callable[[Sweep, Looks, int], Canvas | None]  # the number is about how many panels it may take
    why_absent: str = ""


CHARTS = {
    "time": Chart("Time", partial(draw_metric, TIME)),
    "tflops": Chart("TFLOP/s", partial(draw_metric, TFLOPS), "the rows have no tflops"),
    "gb-per-s": Chart("GB/s", partial(draw_metric, BANDWIDTH), "the rows have no gb_per_s"),
    "memory": Chart("Memory", partial(draw_metric, MEMORY), "peak memory was not measured for these rows"),
    "phases": Chart(
        "Forward and backward",
        draw_phases,
        "no variant was timed both forward and backward on one shape; compare with --phase fwd,bwd",
    ),
    "host": Chart("Device and host", draw_host, "the rows have no queued_ms or wall_ms"),
    "winners": Chart("Winner map", draw_winners),
    "roofline": Chart(
        "Roofline",
        partial(draw_metric, ROOFLINE),
        "the rows lack peak_tflops or peak_gb_per_s, as those of older files, a CPU and strict float32 do",
    ),
}
