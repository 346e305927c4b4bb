"""Each row as a flat record: what the charts draw, and what the page filters, ranks and lists."""

import collections
import itertools
import textwrap
from typing import Any

from attnbench.analysis.answer.contests import Contest
from attnbench.analysis.answer.dimensions import shapes_of, step_text, title_of, varying
from attnbench.analysis.answer.summary import Summary, reason_of
from attnbench.analysis.answer.sweeps import Kind, Sweep
from attnbench.analysis.investigation.kernels import signature, time_around_kernel
from attnbench.analysis.limits import roofline_percent
from attnbench.analysis.report.history import history_of
from attnbench.analysis.report.series import Lineup
from attnbench.grouping import grouped
from attnbench.problem import conditions
from attnbench.results.columns import Row, cell
from attnbench.results.standing import is_exact, is_timed, measured, time_of
from attnbench.results.wording import label, rank_warnings, row_label

Record = dict[str, Any]

FIGURES = (
    "time_ms", "time_low_ms", "time_high_ms", "tflops", "gb_per_s", "queued_ms", "wall_ms", "plan_ms", "mean_error",
    "peak_mem_mib", "setup_s",
)  # fmt: skip
SETTING = ("scenario", "device", "timer", *conditions.COLUMNS)
_TITLE_WIDTH = 36
_COINCIDE = 0.015
_MOST_HALOS = 2


class Records:
    """The rows as flat records, in the order of the summary.

    `contest` numbers the groups that are ranked, and `sweep` those that share charts.
    """

    def __init__(self, summary: Summary) -> None:
        self._by_row = dict(zip(map(id, summary.rows), _plain_records(summary.rows), strict=True))
        self._contests = itertools.count()
        self._kernels: dict[frozenset[str], int] = collections.defaultdict(itertools.count().__next__)
        self._forward: list[tuple[Record, Record]] = []  # a record, and that of its forward pass
        self.lineups = list(map(Lineup, summary.sweeps))
        for number, (sweep, lineup) in enumerate(zip(summary.sweeps, self.lineups, strict=True)):
            for kind in sweep.kinds():
                self._place(number, sweep, kind, lineup)
                self._join(kind, lineup)
            self._pair_phases(sweep, lineup)
            self._add_history(number, sweep, lineup, summary.rows)
        for comparison in summary.gpu_comparisons:
            for row, speedup in comparison.speedups:
                self.of(row).update(speedup=round(speedup, 4), base_device=comparison.base.setup.device)
        for row in summary.repeats.superseded:
            self.of(row)["status"] += " (superseded)"
        self.all = sorted(self._by_row.values(), key=_order)
        indices = {id(record): index for index, record in enumerate(self.all)} if self._forward else {}
        for record, forward in self._forward:
            record.update(forward=indices[id(forward)], forward_ms=forward["time_ms"], forward_warned=forward["warned"])

    def of(self, row: Row) -> Record:
        return self._by_row[id(row)]

    def _place(self, number: int, sweep: Sweep, kind: Kind, lineup: Lineup) -> None:
        for contest in kind.contests:
            position = sweep.position(contest)
            place = {"sweep": number, "contest": next(self._contests), "kind": _wrapped(kind.title)}
            place |= {"panel": _wrapped(sweep.case_title(contest)), "step": position[0] if position else None}
            place["step_title"] = f"{sweep.axis[0]} {step_text(position[0])}" if position else None
            for row in contest.failed:  # of two timers' contests, it is listed with the first
                if "contest" not in self.of(row):
                    self.of(row).update(place)
            for row in (*contest.timed, *contest.lossy):
                kernel = self._kernels[names] if (names := signature(row)) else None
                self.of(row).update(place, series=lineup.of(row).label, kernel=kernel)
                self.of(row)["around_ms"] = time_around_kernel(row) if names else None

    def _join(self, kind: Kind, lineup: Lineup) -> None:
        """Joins the records into lines. A line breaks where its row is missing, and is wider where others lie on it."""
        picks = [lineup.pick(contest.timed) for contest in kind.contests]
        above: list[dict[int, float]] = []
        for series in lineup.series:
            rows = {at: pick[series] for at, pick in enumerate(picks) if series in pick}
            times = {at: time_of(row) for at, row in rows.items()}
            halo = min(sum(_lies_under(times, other) for other in above[-4:]), _MOST_HALOS)
            above.append(times)
            for count, (at, row) in enumerate(rows.items()):
                self.of(row).update(segment=at - count, halo=halo)

    def _add_history(self, number: int, sweep: Sweep, lineup: Lineup, rows: list[Row]) -> None:
        """Rows that are superseded or failed get a place here, and in no other chart."""
        for point in history_of(sweep, rows):
            self.of(point.row).update(
                sweep=number,
                history_case=_wrapped(sweep.case_title(point.contest)),
                history_order=self.of(point.contest.case)["contest"],
                history_series=lineup.add(point.backend, point.row["variant"]).label,
                history_line=label(point.backend, point.row["variant"]),
                commit=point.commit,
                commit_order=point.order,
            )

    def _pair_phases(self, sweep: Sweep, lineup: Lineup) -> None:
        for kind in sweep.kinds(across=["phase"]):
            for contests in grouped(kind.contests, sweep.position).values():
                forward = {row_label(row): row for it in contests if it.case["phase"] == "fwd" for row in it.timed}
                for contest in contests if forward else ():
                    if contest.case["phase"] != "fwd":
                        self._pair(contest, forward, lineup, _wrapped(f"{kind.title}, {contest.case['phase']}"))

    def _pair(self, contest: Contest, forward: dict[str, Row], lineup: Lineup, title: str) -> None:
        """A ratio is of one variant's two times."""
        both = [row for row in contest.timed if row_label(row) in forward]
        for row in lineup.pick(both, cost=lambda row: time_of(row) + time_of(forward[row_label(row)])).values():
            self.of(row)["pair"] = title.removeprefix(", ")
            self._forward.append((self.of(row), self.of(forward[row_label(row)])))


def _plain_records(rows: list[Row]) -> list[Record]:
    cases = {row["case_id"]: row for row in rows}
    shapes = dict(zip(cases, shapes_of(list(cases.values())), strict=True))
    moving = varying(list(shapes.values())) if shapes else []
    titles = {
        key: {"case": title_of(shape, shape), "difference": title_of(shape, moving)} for key, shape in shapes.items()
    }
    return [
        {name: cell(row, name) for name in ("backend", "variant", "framework", "phase", "started_at", *SETTING)}
        | titles[row["case_id"]]
        | {"label": row_label(row), "status": str(row["status"]), "reason": reason_of(row), "warnings": row["warnings"]}
        | (_figures(row) if is_timed(row) else {})
        for row in rows
    ]


def _figures(row: Row) -> Record:
    share = roofline_percent(row)
    return {name: measured(row, name) for name in FIGURES} | {
        "roofline": share and round(share, 2),
        "exact": is_exact(row),
        "warned": bool(rank_warnings(row)),
    }


def _order(record: Record) -> tuple[Any, ...]:
    return (
        "contest" not in record,
        record.get("contest"),
        not record.get("exact"),
        "time_ms" not in record,
        record.get("time_ms"),
    )


def _wrapped(title: str) -> str:
    """Wraps a case's title, between its properties where possible."""
    glued = ", ".join(it.replace(" ", "\0") if len(it) < _TITLE_WIDTH else it for it in title.split(", "))
    return (
        textwrap.fill(glued, _TITLE_WIDTH, break_on_hyphens=False).replace("\0", " ")
        if len(title) > _TITLE_WIDTH
        else title
    )


def _lies_under(line: dict[int, float], other: dict[int, float]) -> bool:
    return sum(at in other and abs(time / other[at] - 1) < _COINCIDE for at, time in line.items()) > len(line) / 2
