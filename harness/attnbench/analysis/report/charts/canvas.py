"""A figure's frame: heading, legend, a grid of panels and notes.

It is laid out by arithmetic, in inches: matplotlib's layout engines measure every label, which is slow.
"""

import contextlib
import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from attnbench.analysis.investigation.revisions import CAUTION
from attnbench.analysis.report.charts.series import Series
from attnbench.analysis.report.sweeps import Sweep
from attnbench.results.columns import Row, plain_text

WIDTH = 10.0
MUTED = "#555555"
FONT_SIZE = 9
CHARACTER = 0.071  # inches, a little over the mean at that size
LINE = 0.17
MARGIN = 0.15
_LONGEST_LABEL = 44
NO_BREAK = "\N{NO-BREAK SPACE}"
_STYLE = {
    "text.parse_math": False,  # a name with two dollar signs stays text
    "font.size": FONT_SIZE,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.axisbelow": True,
    "axes.titlesize": FONT_SIZE,
    "axes.titley": 1.0,
    "grid.color": "#E6E6E6",
    "lines.linewidth": 1.4,
    "xtick.color": "#999999",
    "ytick.color": "#999999",
    "xtick.labelcolor": "black",
    "ytick.labelcolor": "black",
}


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Around both drawing and saving. It also sets aside the user's own matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@dataclass(frozen=True)
class Grid:
    titles: list[str]
    columns: int
    height: float
    left: float  # room for labels, beside each panel
    below: float
    right: float = 0.1

    @property
    def width(self) -> float:
        return (WIDTH - 2 * MARGIN) / self.columns - self.left - self.right


def _mixture_notes(sweep: Sweep) -> list[str]:
    if not sweep.mixtures:
        return []
    columns = dict.fromkeys(column for mixture in sweep.mixtures for column in mixture.differences)
    names = ", ".join(shortened(mixture.backend) for mixture in sweep.mixtures)
    return [f"Not all rows ran the same code. {CAUTION} They differ in {' and '.join(columns)} within: {names}."]


class Canvas:
    def __init__(self, title: str, sweep: Sweep, grid: Grid, legend: Sequence[Series], notes: list[str]) -> None:
        notes = [*_mixture_notes(sweep), *notes]
        self.title, self.sweep, self.notes = title, sweep, notes
        self.spots: list[tuple[Axes, float, float, Row]] = []  # where each plotted row lies, for hovering
        subtitle = [line for text in (sweep.title, sweep.fixed) for line in wrapped(text, WIDTH - 2 * MARGIN)]
        footer = [line for note in notes for line in wrapped(note, (WIDTH - 2 * MARGIN) * 1.15, most_lines=3)]
        titles = [phrases(text, grid.width + grid.right + 0.1, most_lines=4) for text in grid.titles]
        widest = max((len(shortened(series.label)) for series in legend), default=0) * CHARACTER + 0.7
        legend_columns = int((WIDTH - 2 * MARGIN) / widest)
        legend_top = 0.5 + LINE * len(subtitle)
        grid_top = legend_top + 0.195 * math.ceil(len(legend) / legend_columns) + 0.05
        above = 0.15 + LINE * max(map(len, titles))
        pitch = above + grid.height + grid.below
        footer_top = grid_top + pitch * math.ceil(len(titles) / grid.columns) + 0.05
        self._height = footer_top + 0.15 * len(footer) + 0.1

        self.figure = Figure((WIDTH, self._height))
        self.figure.text(*self._at(MARGIN, MARGIN), plain_text(title), va="top", size=13, weight="bold")
        self.figure.text(*self._at(MARGIN, 0.43), "\n".join(subtitle), va="top", color=MUTED, linespacing=1.35)
        self.figure.text(*self._at(MARGIN, footer_top), "\n".join(footer), va="top", color=MUTED, size=8)
        if legend:
            self._add_legend(legend, legend_columns, legend_top)
        self.panels: list[Axes] = []
        for index, lines in enumerate(titles):
            row, column = divmod(index, grid.columns)
            left = MARGIN + column * (grid.left + grid.width + grid.right) + grid.left
            corner = self._at(left, grid_top + row * pitch + above + grid.height)
            self.panels.append(self.figure.add_axes((*corner, grid.width / WIDTH, grid.height / self._height)))
            self.panels[-1].set_title("\n".join(lines), loc="left")

    def saved(self, form: str, salt: str = "") -> bytes:
        """The salt sets apart the ids of figures on one page. Being fixed, it also makes the bytes repeatable."""
        buffer = io.BytesIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type") if form == "svg" else ("Software",))
        with matplotlib.rc_context({"svg.hashsalt": f"attnbench{salt}"}):
            self.figure.savefig(buffer, format=form, dpi=150, metadata=metadata)
        return buffer.getvalue()

    def _at(self, x: float, from_top: float) -> tuple[float, float]:
        return x / WIDTH, 1 - from_top / self._height

    def _add_legend(self, legend: Sequence[Series], columns: int, top: float) -> None:
        self.figure.legend(
            [Line2D([], [], **series.style) for series in legend],
            [NO_BREAK + shortened(series.label) for series in legend],  # a label that starts with "_" is dropped
            loc="upper left",
            bbox_to_anchor=self._at(MARGIN, top),
            ncols=columns,
            frameon=False,
            borderaxespad=0,
            handlelength=2.6,
            handletextpad=0.2,
            columnspacing=1.6,
        )


def wrapped(text: str, inches: float, most_lines: int = 2) -> list[str]:
    width = max(int(inches / CHARACTER), 8)
    return textwrap.wrap(plain_text(text), width, max_lines=most_lines, placeholder=" …", break_on_hyphens=False)


def phrases(text: str, inches: float, most_lines: int) -> list[str]:
    """Wrapped at commas only, so that a value stays beside its name."""
    joined = re.sub("(?<!,) ", NO_BREAK, text)
    return [line.replace(NO_BREAK, " ") for line in wrapped(joined, inches, most_lines)]


def shortened(text: str, most: int = _LONGEST_LABEL) -> str:
    """Cut in the middle, because variants tend to differ at the end."""
    text = plain_text(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"
