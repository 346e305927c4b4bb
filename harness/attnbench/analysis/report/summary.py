"""All that a report says, before it is given a form."""

from dataclasses import dataclass
from functools import cached_property

from attnbench.analysis.investigation.revisions import CAUTION, mixtures
from attnbench.analysis.report.answer import Answer, answer_for
from attnbench.analysis.report.contests import Contest, contests_of
from attnbench.analysis.report.repeats import settle_repeats
from attnbench.analysis.report.sweeps import sweeps_of
from attnbench.grouping import grouped
from attnbench.results.columns import Row, cell, split_list
from attnbench.results.standing import completed, is_timed, measured
from attnbench.results.wording import count_of, figure
from attnbench.runtime.status import Status

_EXPECTED = (Status.UNSUPPORTED, Status.UNAVAILABLE)


@dataclass(frozen=True)
class Remark:
    """Rows of one backend of which the same is to be said."""

    backend: str
    status: Status
    text: str
    rows: list[Row]


@dataclass(frozen=True)
class Machine:
    row: Row
    count: int
    dates: str
    peaks: list[str]
    versions: dict[str, list[str]]  # the backends that ran with each list of versions


class Summary:
    def __init__(self, rows: list[Row], clauses: list[str] | None = None) -> None:
        rows = list(map(completed, rows))
        self.clauses = clauses or []
        self.repeats = settle_repeats(rows)
        self.rows = self.repeats.standing + self.repeats.superseded
        self.mixtures = mixtures(self.repeats.standing)
        self.backends = sorted({row["backend"] for row in rows})
        self.contests = contests_of(self.repeats.standing)
        self.sweeps = sweeps_of(self.contests, rows)
        self.timed = [row for contest in self.contests for row in contest.timed]

    @cached_property
    def answers(self) -> list[Answer]:
        return list(map(answer_for, self.sweeps))

    @cached_property
    def left_out(self) -> list[Remark]:
        """Wrong results first, and what a backend merely cannot do last."""
        failed = (row for row in self.repeats.standing if not is_timed(row))
        groups = grouped(failed, lambda row: (row["backend"], row["status"], reason_of(row)))
        remarks = [Remark(*key, rows) for key, rows in groups.items()]
        return sorted(
            remarks, key=lambda it: (it.status != Status.WRONG, it.status in _EXPECTED, it.status, it.backend)
        )

    @cached_property
    def warnings(self) -> list[Remark]:
        pairs = ((text, row) for row in self.timed for text in split_list(row["warnings"]))
        groups = grouped(pairs, lambda pair: (pair[0], pair[1]["backend"]))
        return [
            Remark(backend, Status.OK, text, [row for _, row in groups[text, backend]])
            for text, backend in sorted(groups)
        ]

    @cached_property
    def machines(self) -> list[Machine]:
        return list(map(_machine, grouped(self.rows, _machine_key).values()))

    @cached_property
    def notices(self) -> list[str]:
        """What to know before believing the answer. These hold no text from a file."""
        wrong = sum(len(remark.rows) for remark in self.left_out if remark.status == Status.WRONG)
        mixed = sum(map(_spans_machines, self.contests))
        notices = [
            wrong and f"{count_of(wrong, 'row')} gave a wrong result. No such row is ranked or plotted.",
            self.repeats.notice,
            len({sweep.setup for sweep in self.sweeps}) > 1
            and "The rows differ in device, timer, load or cache. Each combination is ranked and plotted on its own.",
            mixed and f"In {count_of(mixed, 'case')}, the ranked rows come from several cards or drivers of one model.",
            bool(self.mixtures)
            and f"Not all of a backend's rows ran the same code. {CAUTION} Run it again, or choose rows with --where.",
        ]
        return [notice for notice in notices if notice]


def reason_of(row: Row) -> str:
    return row["reason"] or ("the row has no time" if row["status"] == Status.OK and not is_timed(row) else "")


def _machine_key(row: Row) -> tuple[str | None, ...]:
    return row["device"], row["form_factor"], row["driver"], row["device_uuid"]


def _spans_machines(contest: Contest) -> bool:
    return any(len({cell(row, column) for row in contest.timed} - {None}) > 1 for column in ("device_uuid", "driver"))


def _machine(rows: list[Row]) -> Machine:
    days = sorted({row["started_at"][:10] for row in rows if row["started_at"]})
    by_versions = grouped((row for row in rows if row["versions"]), lambda row: row["versions"] or "")
    versions = {text: sorted({row["backend"] for row in own}) for text, own in by_versions.items()}
    rates = {(row["dtype"], measured(row, "peak_tflops")) for row in rows}
    peaks = sorted(f"{figure(peak)} TFLOP/s in {dtype}" for dtype, peak in rates if peak)
    peaks += sorted(f"{figure(peak)} GB/s" for peak in {measured(row, "peak_gb_per_s") for row in rows} if peak)
    return Machine(rows[0], len(rows), " to ".join(dict.fromkeys(days[:1] + days[-1:])), peaks, versions)
