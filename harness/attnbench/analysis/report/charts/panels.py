"""What a figure shows, before it is drawn as lines or as bars."""

from dataclasses import dataclass

from attnbench.analysis.report.charts.scales import Position
from attnbench.analysis.report.charts.series import Series
from attnbench.results.columns import Row


@dataclass(frozen=True)
class Point:
    series: Series
    position: Position
    value: float
    low: float
    high: float
    row: Row


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str  # panels with the same unit share a scale
    points: list[Point]
    is_rate: bool = False
    steps: tuple[Position, ...] = ()  # every position at which a point could be; a line breaks where it has none
    is_labelled: bool = False
