"""The figures of a row that can be plotted."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from attnbench.results.columns import Row
from attnbench.results.standing import interval_of, is_timed, measured, time_of


def roofline_percent(row: Row) -> float | None:
    """The least time that the card's two peaks allow, as a share of the time taken."""
    flops, moved = measured(row, "flops"), measured(row, "moved_bytes")
    peak_tflops, peak_gb_per_s = measured(row, "peak_tflops"), measured(row, "peak_gb_per_s")
    if flops is None or moved is None or not peak_tflops or not peak_gb_per_s or not is_timed(row):
        return None
    return 100 * max(flops / peak_tflops / 1e9, moved / peak_gb_per_s / 1e6) / time_of(row)


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    value: Callable[[Row], float | None]
    power_of_time: int  # 1 for a time, -1 for a rate, 0 for a figure with no interval
    note: str = ""

    @property
    def is_rate(self) -> bool:
        return self.power_of_time < 0

    def interval(self, row: Row, value: float) -> tuple[float, float]:
        ends = [value * (end / time_of(row)) ** self.power_of_time for end in interval_of(row)]
        return min(ends), max(ends)


TIME = Metric("Time", "ms", partial(measured, column="time_ms"), 1)
TFLOPS = Metric("Throughput", "TFLOP/s", partial(measured, column="tflops"), -1)
BANDWIDTH = Metric(
    "Bandwidth", "GB/s", partial(measured, column="gb_per_s"), -1, "Each input and output is counted once."
)
MEMORY = Metric("Peak memory", "MiB", partial(measured, column="peak_mem_mib"), 0, "Inputs are not counted.")
ROOFLINE = Metric(
    "Share of the roofline",
    "% of the roofline",
    roofline_percent,
    -1,
    "100% is the least time that the card's arithmetic and memory peaks allow, both at its top clock.",
)
