"""Axis limits and ticks, in plain numbers."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from attnbench.analysis.report.charts.canvas import CHARACTER

Position = tuple[Any, ...]  # the values of the swept columns


def value_axis(panel: Axes, which: str, low: float, high: float, logarithmic: bool) -> None:
    if logarithmic:
        margin = max((high / low) ** 0.05, 1.15)
        limits = (low / margin, high * margin)
        ticks = _round_numbers(*limits)
    else:
        limits = (0, high * 1.06 or 1)
        ticks = [tick for tick in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*limits) if tick <= limits[1]]
    panel.set(**{f"{which}scale": "log" if logarithmic else "linear", f"{which}lim": limits})
    axis = getattr(panel, f"{which}axis")
    axis.set_minor_locator(NullLocator())
    axis.set_ticks(ticks, [f"{tick:,.10g}" for tick in ticks])
    axis.grid(True)


def swept_axis(panel: Axes, columns: tuple[str, ...], positions: list[Position], inches: float) -> None:
    """A tick at each measured value for which there is room. Coupled columns share a tick, one below the other."""
    first, last = positions[0][0], positions[-1][0]
    margin = max((last / first) ** 0.05, 1.05)
    panel.set(xscale="log", xlim=(first / margin, last * margin))
    room = (max(len(step_text(value)) for position in positions for value in position) + 2) * CHARACTER
    least_gap = room / inches * math.log(last / first * margin**2)
    ticks: list[Position] = []
    for position in sorted(positions, key=lambda position: not math.log2(position[0]).is_integer()):
        if all(abs(math.log(position[0] / other[0])) >= least_gap for other in ticks):
            ticks.append(position)
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xticks([tick[0] for tick in ticks], ["\n".join(map(step_text, tick)) for tick in ticks])
    panel.set_xlabel(axis_name(columns))


def axis_name(columns: tuple[str, ...]) -> str:
    return columns[0] + (f" ({', '.join(columns[1:])} below)" if columns[1:] else "")


def step_text(value: float) -> str:
    """As on the command line, where 4k is 4096."""
    return f"{value // 1024:.0f}k" if value % 1024 == 0 else f"{value:.7g}"


def _round_numbers(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7), (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9)):
        ticks = [step * 10.0**decade for decade in decades for step in steps if low <= step * 10.0**decade <= high]
        if len(ticks) >= 4:
            break
    return ticks[:: len(ticks) // 9 + 1]
