"""The charts by name, in the order of the page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.charts import dots
from attnbench.analysis.report.charts.history import history
from attnbench.analysis.report.charts.leaders import CLOSE, LEAST_LINES, leaders, leaders_along_axis
from attnbench.analysis.report.charts.metric import metric, metric_along_axis, phases, phases_along_axis
from attnbench.analysis.report.charts.parts import Spec
from attnbench.analysis.report.palette import Looks, Theme
from attnbench.analysis.report.series import Lineup

_INTERVALS = "Medians, with 95% intervals; a narrow one hides behind its mark."
_DASHES = ([1, 0], [6, 3], [2, 2])


@dataclass(frozen=True)
class Chart:
    tab: str
    title: str
    spec: Callable[[Sweep], Spec]
    needs: tuple[str, ...]  # the fields of each record that it draws; `segment` marks a series' fastest exact row
    why_absent: str
    note: str = ""
    series: str = "series"  # the field that names each record's series
    along_axis: Callable[[Sweep], Spec] | None = None  # replaces `spec` where the records have several steps
    folds: bool = False  # whether it obeys the parameter `fold`


def _metric(tab: str, title: str, field: str, unit: str, power_of_time: int, why_absent: str, note: str) -> Chart:
    title += f" ({'higher' if power_of_time < 0 else 'lower'} is better)"
    bars, lines = (partial(form, field, unit, power_of_time) for form in (metric, metric_along_axis))
    return Chart(tab, title, bars, ("segment", field), why_absent, note, along_axis=lines)


CHARTS = {
    "leaders": Chart(
        "Leaders", "Time relative to the best (1.00 is the fastest)", leaders, ("segment",), "no row is ok",
        f"A panel lists its {LEAST_LINES} best backends, and all that come within {CLOSE}× of the best. "
        "! marks a warning.",
        along_axis=leaders_along_axis, folds=True,
    ),
    "time": _metric("Time", "Time", "time_ms", "ms", 1, "no row is ok", _INTERVALS),
    "tflops": _metric("TFLOP/s", "Throughput", "tflops", "TFLOP/s", -1, "the rows have no tflops", _INTERVALS),
    "gb-per-s": _metric(
        "GB/s", "Bandwidth", "gb_per_s", "GB/s", -1, "the rows have no gb_per_s",
        f"{_INTERVALS} Each input and output is counted once.",
    ),
    "memory": _metric(
        "Memory", "Peak memory", "peak_mem_mib", "MiB", 0, "peak memory was not measured for these rows",
        "Inputs are not counted.",
    ),
    "phases": Chart(
        "Backward", "Forward against backward", phases, ("forward_ms",),
        "no variant was timed both forward and backward on one shape; compare with --phase fwd,bwd",
        "Each ratio is of one variant's two times. A variant that lacks either phase is not drawn.",
        along_axis=phases_along_axis,
    ),
    "host": Chart(
        "Host", "A call against queued and wall time", dots.host, ("segment", "wall_ms"), "the rows have no wall_ms",
        "queued: each of many calls issued back to back, with a warm cache. wall: one call and its wait.",
    ),
    "roofline": _metric(
        "Roofline", "Share of the roofline", "roofline", "% of the roofline", -1,
        "the rows lack peak_tflops or peak_gb_per_s, as those of older files, a CPU and strict float32 do",
        "100% is the least time that the GPU's arithmetic and memory peaks allow, both at its top clock.",
    ),
    "accuracy": Chart(
        "Accuracy", "Speed against error (lower left is better)", dots.accuracy, ("contest", "series", "mean_error"),
        "the rows have no mean_error",
        "Rings mark the best trade-offs: no faster row is within 5% of their error. Approximate rows are drawn too.",
    ),
    "cards": Chart(
        "GPUs", "One GPU against another", dots.gpus, ("speedup",),
        "no backend ran the same case of one scenario on two kinds of GPU; give the files of both",
        "Each mark is one case, against the same backend on the other GPU, which is the line at 1.",
    ),
    "history": Chart(
        "History", "Time by commit (lower is better)", history, ("history_case",),
        "no backend ran the same case at two commits; give the files of several runs",
        f"{_INTERVALS} A commit shows its latest run, or the status if that was not ok.", "history_series",
    ),
}  # fmt: skip


def series_looks(lineup: Lineup, looks: Looks, theme: Theme) -> list[dict[str, Any]]:
    """The parameter `looks`. A backend's variants differ in dash and fill."""
    return [
        vars(look)
        | {"series": series.label, "dash": _DASHES[series.variant]}
        | {"fill": (look.colour, theme["paper"], theme["faint"])[series.variant]}
        for series in lineup.series
        for look in [looks[series.backend]]
    ]
