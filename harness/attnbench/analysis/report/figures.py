"""Figures as files of their own."""

import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.charts import winners
from attnbench.analysis.report.charts.catalogue import CHARTS, series_looks
from attnbench.analysis.report.charts.parts import CONFIG, MUTED, Layout, Spec
from attnbench.analysis.report.notes import row_notes, thinned, variant_notes
from attnbench.analysis.report.palette import LIGHT, looks_for
from attnbench.analysis.report.records import Records
from attnbench.analysis.report.vega import images
from attnbench.errors import InputError
from attnbench.results.columns import plain_text

FORMS = ("png", "svg")
NAMES = (*CHARTS, "winners")
_WIDTH = 960
_LETTERS = 160  # in a line of small text
_LONGEST_STEM = 100
_LISTED_VALUES = 8


def one_figure(summary: Summary, name: str, form: str) -> bytes:
    _need_timed_rows(summary)
    specs = figure_specs(summary, Records(summary), name)
    if not specs:
        raise InputError(f"there is no {name} figure: {CHARTS[name].why_absent}. Choose another --figure.")
    if differences := _differences(list(specs)):
        column, values = next(iter(differences.items()))
        raise InputError(
            f"one figure cannot mix rows that differ in {column}. Add --where {column}=VALUE with one of: "
            f"{', '.join(list(dict.fromkeys(values))[:_LISTED_VALUES])}. Or write them all with --figures DIR."
        )
    return images(*specs.values())[form]


def all_figures(summary: Summary) -> dict[str, bytes]:
    """Returns the content of every figure, by file name."""
    _need_timed_rows(summary)
    records, prefixes = Records(summary), dict(zip(summary.sweeps, _prefixes(summary.sweeps), strict=True))
    return {
        f"{prefixes[sweep]}{name}.{form}": content
        for name in NAMES
        for sweep, spec in figure_specs(summary, records, name).items()
        for form, content in images(spec).items()
    }


def figure_specs(summary: Summary, records: Records, name: str) -> dict[Sweep, Spec]:
    """Returns the chart's spec, with data, title and notes, for each sweep that has something to draw."""
    specs = {}
    for number, sweep in enumerate(summary.sweeps):
        notes: list[str] = []
        chart = _winners(summary, sweep, notes) if name == "winners" else _chart(summary, records, number, name, notes)
        if chart:
            title = CHARTS[name].title if name in CHARTS else "The fastest right backend"
            specs[sweep] = _framed(chart, title, sweep, notes + row_notes(sweep, name == "accuracy"))
    return specs


def _chart(summary: Summary, records: Records, number: int, name: str, notes: list[str]) -> Spec | None:
    """Builds one chart in the same way as `charts.js` does on the page."""
    chart, sweep = CHARTS[name], summary.sweeps[number]
    drawn = [it for it in records.all if it.get("sweep") == number and None not in map(it.get, chart.needs)]
    if not drawn:
        return None
    drawn = [it | {"series": it[chart.series]} for it in drawn]
    steps = {it.get("step_title") for it in drawn}
    spec = (chart.along_axis if chart.along_axis and len(steps) > 1 else chart.spec)(sweep)
    if name == "phases" and len(steps) == 1 and sweep.axis:
        notes.append(f"Only {steps.pop()} has both phases.")
    layout = Layout(**spec["usermeta"])
    notes += [chart.note, *(str(it) for it in summary.gpu_comparisons if it.sweep is sweep and name == "cards")]
    shown = thinned(list(dict.fromkeys(it[layout.panel] for it in drawn)), layout.most, "panels", notes)
    present = {it["series"] for it in drawn if it[layout.panel] in shown}
    every_look = series_looks(records.lineups[number], looks_for(summary.backends), LIGHT)
    looks = [it for it in every_look if it["series"] in present][: layout.most_series]
    if len(looks) < len(present):
        notes.append(f"Only the {len(looks)} best placed of {len(present):,} backends are drawn.")
    places = {look["series"]: place for place, look in enumerate(looks)}
    drawn = [it for it in drawn if it[layout.panel] in shown and it["series"] in places]
    notes += variant_notes(drawn) if name != "history" else []
    count, room = len(shown) * (layout.across or 1), _WIDTH // (layout.least + layout.margin)
    columns = layout.across or math.ceil(count / math.ceil(count / room))  # rows of equal length
    spec["spec"]["width"] = width = min(layout.widest, _WIDTH // columns - layout.margin)
    return spec | {
        "columns": columns,
        "params": _params(looks=looks, panelWidth=width, fold=True),
        "data": {"values": sorted(drawn, key=lambda it: -places[it["series"]])},  # the best lies on top
    }


def _winners(summary: Summary, sweep: Sweep, notes: list[str]) -> Spec:
    notes.append(winners.NOTE)
    positions = thinned(sorted(set(map(sweep.position, sweep.contests))), 8, "columns", notes)
    rows = {kind.title: [it for it in kind.contests if sweep.position(it) in positions] for kind in sweep.kinds()}
    kept = thinned([title for title in rows if rows[title]], 36, "kinds of case", notes)
    return winners.winners(sweep, {title: rows[title] for title in kept}, looks_for(summary.backends))


def _framed(chart: Spec, title: str, sweep: Sweep, notes: list[str]) -> Spec:
    def lines(*texts: str) -> list[str]:
        return [line for text in texts for line in textwrap.wrap(plain_text(text), _LETTERS, max_lines=4)]

    below = {"text": lines(*notes), "orient": "bottom", "fontSize": 11, "fontWeight": "normal", "color": MUTED}
    return {
        "config": CONFIG | {"legend": CONFIG["legend"] | {"columns": 5}},
        "padding": 14,
        "params": _params(theme=LIGHT) + chart.pop("params", []),
        "title": {"text": title, "subtitle": lines(sweep.title, sweep.fixed)},
        "vconcat": [{"title": below, "vconcat": [chart]}],
    }


def _params(**values: object) -> list[Spec]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _need_timed_rows(summary: Summary) -> None:
    if not summary.sweeps:
        raise InputError("no row is ok, so there is nothing to draw. A report with --out FILE.html says why.")


def _differences(sweeps: list[Sweep]) -> dict[str, list[str]]:
    """For each column that sets sweeps apart, the value in each of them."""
    labels = [
        {"scenario": it.scenario, "operator": it.operator, "device": it.setup.device, "timer": it.setup.timer}
        | asdict(it.setup.conditions)
        for it in sweeps
    ]
    columns = {column: [label[column] or "" for label in labels] for column in labels[0]}
    return {column: values for column, values in columns.items() if len(set(values)) > 1}


def _prefixes(sweeps: list[Sweep]) -> Iterator[str]:
    differences, taken = _differences(sweeps), set()
    for index in range(len(sweeps)):
        words = "-".join(values[index] for values in differences.values())
        stem = re.sub("[^a-z0-9]+", "-", words.lower())[:_LONGEST_STEM].strip("-")
        while stem in taken:
            stem += f"_{index + 1}"
        taken.add(stem)
        yield f"{stem}-" if stem else ""
