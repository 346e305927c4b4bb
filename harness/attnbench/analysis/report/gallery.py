"""The figures of the page, as inline SVG with the places of their rows."""

import itertools
import math
import re
from dataclasses import dataclass, field

from markupsafe import Markup

from attnbench.analysis.report.charts.canvas import Canvas, house_style
from attnbench.analysis.report.charts.catalogue import CHARTS
from attnbench.analysis.report.charts.palette import Looks
from attnbench.analysis.report.summary import Summary
from attnbench.analysis.report.sweeps import Sweep
from attnbench.grouping import grouped

# Drawing is most of a report's time, and goes by the panel. The longer the rows take to read, the less is drawn.
_ALLOWANCES = ((1000, 4, 12), (5000, 3, 6), (math.inf, 2, 2))  # up to so many rows: sweeps, and panels in a section
_MOST_IN_A_FIGURE = 8
_GROUP_ID = re.compile(r'<g id="([^"]*)"')


@dataclass(frozen=True)
class Picture:
    title: str
    svg: Markup
    spots: list[tuple[float, float, int]]  # x and y in the SVG's own units, and the index of the row


@dataclass
class Section:
    name: str
    heading: str
    why_absent: str
    pictures: list[Picture] = field(default_factory=list)
    absent: list[Sweep] = field(default_factory=list)


@dataclass(frozen=True)
class Gallery:
    sections: list[Section]
    skipped: list[Sweep]


def gallery_of(summary: Summary, looks: Looks) -> Gallery:
    _, most_sweeps, panels = next(allowance for allowance in _ALLOWANCES if len(summary.rows) <= allowance[0])
    by_size = sorted(summary.sweeps, key=lambda sweep: -len(sweep.timed))
    drawn, skipped = sorted(by_size[:most_sweeps], key=summary.sweeps.index), by_size[most_sweeps:]
    sections = [Section(name, chart.heading, chart.why_absent) for name, chart in CHARTS.items()]
    indices = {id(row): index for index, row in enumerate(summary.rows)}
    with house_style():
        for section, (number, sweep) in itertools.product(sections, enumerate(drawn)):
            if section.name == "gb-per-s" and not _reads_a_cache(sweep):
                continue
            if canvas := CHARTS[section.name].draw(sweep, looks, min(panels // len(drawn), _MOST_IN_A_FIGURE)):
                section.pictures.append(_picture(canvas, f"{section.name}{number}", indices))
            else:
                section.absent.append(sweep)
    return Gallery([section for section in sections if section.pictures or section.absent], skipped)


def _reads_a_cache(sweep: Sweep) -> bool:
    """Only with few queries and many keys is traffic what limits a kernel."""
    return any(contest.case["seq"] < contest.case["kv_seq"] for contest in sweep.contests)


def _picture(canvas: Canvas, salt: str, indices: dict[int, int]) -> Picture:
    document = canvas.saved("svg", salt).decode()
    # Group ids repeat, which a page does not allow. matplotlib has escaped all text, so only its own tags can match.
    svg = _GROUP_ID.sub(r'<g class="\1"', document[document.index("<svg") :])
    scale, height = 72 / canvas.figure.dpi, 72 * canvas.figure.get_figheight()
    spots = []
    for axes, own in grouped(canvas.spots, lambda spot: spot[0]).items():
        places = (axes.transData.transform([(x, y) for _, x, y, _ in own]) * scale).tolist()
        spots += [
            (round(x, 1), round(height - y, 1), indices[id(row)]) for (x, y), (*_, row) in zip(places, own, strict=True)
        ]
    return Picture(f"{canvas.title}. {canvas.sweep.title}", Markup(re.sub(r">\s*\n\s*<", "><", svg)), spots)
