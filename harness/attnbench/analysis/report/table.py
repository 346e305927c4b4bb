"""Every row, as data for the page's table and its hover text."""

import collections
from typing import Any

from attnbench.analysis.ranking import ranked
from attnbench.analysis.report.contests import place_of
from attnbench.analysis.report.dimensions import shapes_of, title_of, varying
from attnbench.analysis.report.metrics import roofline_percent
from attnbench.analysis.report.summary import Summary, reason_of
from attnbench.problem import conditions
from attnbench.results.columns import Row, cell, empty_row
from attnbench.results.standing import is_timed, measured, time_of

_TIMED = {
    "time_ms": "ms",
    "time_low_ms": "low ms",
    "time_high_ms": "high ms",
    "tflops": "TFLOP/s",
    "gb_per_s": "GB/s",
    "queued_ms": "queued ms",
    "wall_ms": "wall ms",
    "peak_mem_mib": "MiB",
    "setup_s": "setup s",
}
_UNPLACED = (None, False, None)
_SETTING = ("scenario", "device", "timer", *conditions.COLUMNS)


def table_of(summary: Summary) -> dict[str, Any]:
    """By column. Cases and texts repeat from row to row, so each is given once and referred to by its index."""
    rows = summary.rows
    cases = {row["case_id"]: row for row in rows}
    shapes = dict(zip(cases, shapes_of(list(cases.values())), strict=True))
    moving = varying(list(shapes.values())) if shapes else []
    titles = {case_id: title_of(shape, shape) for case_id, shape in shapes.items()}
    differences = {case_id: title_of(shape, moving) for case_id, shape in shapes.items()}
    places = _places(summary)
    superseded = set(map(id, summary.repeats.superseded))
    rank, is_tied, versus = ([places.get(id(row), _UNPLACED)[part] for row in rows] for part in range(3))
    timed = [row if is_timed(row) else empty_row() for row in rows]
    columns = [
        _numbers("rank", "#", rank),
        _texts("backend", "backend", [row["backend"] for row in rows]),
        _texts("variant", "variant", [row["variant"] for row in rows], is_hidden=_all_same(rows, "variant")),
        _texts("status", "status", [row["status"] + " (superseded)" * (id(row) in superseded) for row in rows]),
        _texts("case", "case", [titles[row["case_id"]] for row in rows], is_hidden=True),
        _texts("difference", "case", [differences[row["case_id"]] for row in rows]),
        _numbers("versus", "vs best", [ratio and round(ratio, 4) for ratio in versus]),
        *(_numbers(name, heading, [measured(row, name) for row in timed]) for name, heading in _TIMED.items()),
        _numbers("roofline", "% of roofline", [share and round(share, 2) for share in map(roofline_percent, rows)]),
        *(_texts(name, name, [cell(row, name) for row in rows], is_hidden=_all_same(rows, name)) for name in _SETTING),
        _texts("started_at", "started", [row["started_at"] for row in rows], is_hidden=not superseded),
        _texts("remarks", "reason or warnings", [reason_of(row) or row["warnings"] for row in rows]),
    ]
    first_seen = {place: index for index, place in enumerate(dict.fromkeys(place_of(row) for row in rows))}
    order = sorted(
        range(len(rows)), key=lambda index: (first_seen[place_of(rows[index])], *_within_case(rows[index], rank[index]))
    )
    return {"columns": columns, "tied": [index for index, tied in enumerate(is_tied) if tied], "order": order}


def _places(summary: Summary) -> dict[int, tuple[Any, ...]]:
    """By the row's identity: its rank, whether it shares that, and its time over the best."""
    places = {}
    for contest in summary.contests:
        ranks = ranked(contest.timed)
        counts = collections.Counter(rank for rank, _ in ranks)
        for rank, row in ranks:
            places[id(row)] = rank, counts[rank] > 1, time_of(row) / time_of(contest.timed[0])
    return places


def _within_case(row: Row, rank: int | None) -> tuple[bool, str, float]:
    return rank is None, row["timer"] or "", measured(row, "time_ms") or 0


def _all_same(rows: list[Row], column: str) -> bool:
    return len({cell(row, column) for row in rows} - {None}) < 2


def _numbers(name: str, heading: str, values: list[Any]) -> dict[str, Any]:
    return {"name": name, "heading": heading, "values": values, "hidden": all(value is None for value in values)}


def _texts(name: str, heading: str, values: list[str | None], is_hidden: bool = False) -> dict[str, Any]:
    codes = {text: code for code, text in enumerate(dict.fromkeys(values))}
    column = {"name": name, "heading": heading, "values": [codes[text] for text in values], "texts": list(codes)}
    return column | {"hidden": is_hidden or not any(codes)}
