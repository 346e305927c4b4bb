"""Figures as files of their own."""

import re
from collections.abc import Iterator
from dataclasses import asdict

from attnbench.analysis.report.charts.canvas import house_style
from attnbench.analysis.report.charts.catalogue import CHARTS
from attnbench.analysis.report.charts.palette import looks_for
from attnbench.analysis.report.summary import Summary
from attnbench.analysis.report.sweeps import Sweep
from attnbench.errors import InputError

FORMS = ("png", "svg")
_MOST_PANELS = 12
_LONGEST_STEM = 100
_LISTED_VALUES = 8


def one_figure(summary: Summary, name: str, form: str) -> bytes:
    _need_timed_rows(summary)
    if differences := _differences(summary.sweeps):
        column, values = next(iter(differences.items()))
        raise InputError(
            f"one figure cannot mix rows that differ in {column}. Add --where {column}=VALUE with one of: "
            f"{', '.join(list(dict.fromkeys(values))[:_LISTED_VALUES])}. Or write them all with --figures DIR."
        )
    with house_style():
        if not (canvas := CHARTS[name].draw(summary.sweeps[0], looks_for(summary.backends), _MOST_PANELS)):
            raise InputError(f"there is no {name} figure: {CHARTS[name].why_absent}. Choose another --figure.")
        return canvas.saved(form)


def all_figures(summary: Summary) -> dict[str, bytes]:
    """By file name."""
    _need_timed_rows(summary)
    looks = looks_for(summary.backends)
    files: dict[str, bytes] = {}
    with house_style():
        for sweep, prefix in zip(summary.sweeps, _prefixes(summary.sweeps), strict=True):
            for name, chart in CHARTS.items():
                if canvas := chart.draw(sweep, looks, _MOST_PANELS):
                    files |= {f"{prefix}{name}.{form}": canvas.saved(form) for form in FORMS}
    return files


def _need_timed_rows(summary: Summary) -> None:
    if not summary.sweeps:
        raise InputError("no row is ok, so there is nothing to draw. A report with --out FILE.html says why.")


def _differences(sweeps: list[Sweep]) -> dict[str, list[str]]:
    """For each column that sets sweeps apart, the value in each of them."""
    labels = [
        {"scenario": it.scenario, "device": it.setup.device, "timer": it.setup.timer, **asdict(it.setup.conditions)}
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
