"""The page: one file, which fetches nothing."""

from pathlib import Path
from typing import Any

from markupsafe import Markup

from attnbench.analysis.answer.contests import SAME_KERNEL_SPREAD
from attnbench.analysis.answer.headline import WIDEST_TIE
from attnbench.analysis.answer.quantised import on_quantising_q
from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.answer.winners import CLEARLY_FASTER_LOOP
from attnbench.analysis.gate_report import GateReport
from attnbench.analysis.ranking import RUN_TO_RUN_NOISE
from attnbench.analysis.report.charts.catalogue import CHARTS, series_looks
from attnbench.analysis.report.charts.leaders import LEAST_LINES
from attnbench.analysis.report.charts.parts import CONFIG
from attnbench.analysis.report.controls import add_controls
from attnbench.analysis.report.palette import DARK, LIGHT, OF_THE_PAGE, looks_for
from attnbench.analysis.report.records import Record, Records
from attnbench.analysis.report.templating import render
from attnbench.analysis.report.vega import page_script
from attnbench.results.columns import Row
from attnbench.results.store import save
from attnbench.results.wording import UNSTEADY_WALL


def write_page(rows: list[Row], path: Path, gates: GateReport | None = None) -> None:
    """Raises SaveError if the file cannot be written, and then leaves an earlier one as it was."""
    save(path, page_of(Summary(rows, gates=[gates] if gates else [])).encode(errors="replace"))


def page_of(summary: Summary) -> str:
    looks, records = looks_for(summary.backends, OF_THE_PAGE), Records(summary)
    data = {
        "controls": add_controls(summary, records),
        "filtered": bool(summary.clauses),
        "count": len(records.all),
        "columns": _by_column(records.all),
        "looks": [[name, vars(look)] for name, look in looks.items()],
        "rules": {
            "noise": RUN_TO_RUN_NOISE,
            "sameKernel": SAME_KERNEL_SPREAD,
            "widestTie": WIDEST_TIE,
            "loop": CLEARLY_FASTER_LOOP,
            "wall": UNSTEADY_WALL,
            "leastLines": LEAST_LINES,
        },
        "config": CONFIG,
        "theme": OF_THE_PAGE,
        "charts": [{**vars(chart), "name": name, "spec": None, "along_axis": None} for name, chart in CHARTS.items()],
        "sweeps": [
            {
                "title": sweep.title,
                "fixed": sweep.fixed,
                "along": sweep.along_the_axis,
                "remarks": on_quantising_q(sweep.contests),
                "looks": series_looks(lineup, looks, OF_THE_PAGE),
                "specs": {name: chart.spec(sweep) for name, chart in CHARTS.items()},
                "alongAxis": {
                    name: it.along_axis(sweep) for name, it in CHARTS.items() if it.along_axis and sweep.axis
                },
            }
            for sweep, lineup in zip(summary.sweeps, records.lineups, strict=True)
        ],
    }
    return render("page.html", summary=summary, data=data, vega=Markup(page_script()), light=LIGHT, dark=DARK)


def _by_column(records: list[Record]) -> dict[str, Any]:
    """Texts repeat from row to row, so each is given once and referred to by its index."""
    columns = {}
    for name in dict.fromkeys(name for layout in dict.fromkeys(map(tuple, records)) for name in layout):
        values = [record.get(name) for record in records]
        columns[name] = {"values": values}
        if any(isinstance(value, str) for value in values):
            codes = {text: code for code, text in enumerate(dict.fromkeys(values))}
            columns[name] = {"values": [codes[text] for text in values], "texts": list(codes)}
    return columns
