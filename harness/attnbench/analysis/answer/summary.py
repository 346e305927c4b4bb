"""The content of a summary of rows, independent of its form: terminal, page or Markdown."""

from dataclasses import dataclass
from functools import cached_property

from attnbench.analysis.answer.contests import Contest, contests_of
from attnbench.analysis.answer.gpus import gpu_comparisons
from attnbench.analysis.answer.repeats import settle_repeats
from attnbench.analysis.answer.sweeps import sweeps_of
from attnbench.analysis.answer.totals import WorkloadTotals, is_weighted, totals_of
from attnbench.analysis.answer.winners import SweepAnswer, answer_for
from attnbench.analysis.gate_report import GateReport
from attnbench.analysis.investigation.revisions import CAUTION, mixtures
from attnbench.analysis.investigation.selection import matching
from attnbench.errors import shortened
from attnbench.grouping import grouped
from attnbench.results.columns import Row, cell
from attnbench.results.standing import NOT_RUN, completed, is_timed, marked, measured
from attnbench.results.wording import count_of, figure, rank_warnings, row_labels
from attnbench.runtime.status import PASSED, Status

_LONGEST_REASON = 2000


@dataclass(frozen=True)
class Remark:
    """A group of rows that share one remark."""

    status: Status
    text: str
    rows: list[Row]

    @property
    def labels(self) -> list[str]:
        """Returns the names of the rows' backends, with their variants."""
        return row_labels(self.rows)


@dataclass(frozen=True)
class Machine:
    row: Row
    count: int
    dates: str
    peaks: list[str]
    versions: dict[str, list[str]]  # the backends that ran with each list of versions

    @property
    def libraries(self) -> list[str]:
        return sorted({library for text in self.versions for library in text.split()})


class Summary:
    def __init__(
        self, rows: list[Row], clauses: list[str] | None = None, gates: list[GateReport] | None = None
    ) -> None:
        """`clauses` are those of `--where`, which choose among the rows. `gates` judged whole files."""
        rows = matching(marked(rows), clauses) if clauses else list(map(completed, marked(rows)))
        self.clauses = clauses or []
        self.gates = sorted(gates or [], key=lambda report: report.passed)
        self.repeats = settle_repeats(rows)
        self.rows = self.repeats.standing + self.repeats.superseded
        by_scenario = grouped(self.repeats.standing, lambda row: row["scenario"])
        self.mixtures = [mixture for own in by_scenario.values() for mixture in mixtures(own)]
        self.backends = sorted({row["backend"] for row in rows})
        self.contests = contests_of(self.repeats.standing)
        self.sweeps = sweeps_of(self.contests)
        self.gpu_comparisons = gpu_comparisons(self.sweeps)
        self.timed = [row for contest in self.contests for row in (*contest.timed, *contest.lossy)]

    @cached_property
    def answers(self) -> list[SweepAnswer]:
        return [answer_for(sweep, bool(self.clauses)) for sweep in self.sweeps]

    @cached_property
    def totals(self) -> list[WorkloadTotals]:
        return [totals_of(sweep) for sweep in self.sweeps if is_weighted(sweep)]

    @cached_property
    def left_out(self) -> list[Remark]:
        """Returns the rows that are not ranked: wrong results first, and unsupported cases last."""
        failed = (row for row in self.repeats.standing if not is_timed(row))
        groups = grouped(failed, lambda row: (row["status"], reason_of(row)))
        remarks = [Remark(*key, rows) for key, rows in groups.items()]
        return sorted(remarks, key=lambda it: (it.status != Status.WRONG, it.status in NOT_RUN, it.status))

    @cached_property
    def warnings(self) -> list[Remark]:
        pairs = ((text, row) for row in self.timed for text in rank_warnings(row))
        groups = grouped(pairs, lambda pair: pair[0])
        return [Remark(Status.OK, text, [row for _, row in groups[text]]) for text in sorted(groups)]

    @cached_property
    def machines(self) -> list[Machine]:
        return list(map(_machine, grouped(self.rows, _machine_key).values()))

    @property
    def notices(self) -> list[str]:
        """Returns the notices that a reader should see before trusting the ranking."""
        wrong = sum(len(remark.rows) for remark in self.left_out if remark.status == Status.WRONG)
        notice = f"{count_of(wrong, 'row')} gave a wrong result. No such row is ranked or plotted."
        failed_gates = [report.headline for report in self.gates if not report.passed]
        return failed_gates + [notice] * bool(wrong) + self.cautions

    @cached_property
    def cautions(self) -> list[str]:
        """Returns cautions about how the rows were combined, such as repeated or mixed runs."""
        mixed = sum(map(_spans_machines, self.contests))
        cautions = [
            self.repeats.notice,
            mixed and f"In {count_of(mixed, 'case')}, the ranked rows come from several GPUs or drivers of one model.",
            bool(self.mixtures)
            and f"A backend's rows did not all run the same code. {CAUTION} Run it again, or choose rows with --where.",
        ]
        return [caution for caution in cautions if caution]


def reason_of(row: Row) -> str:
    return shortened(row["reason"] or "", _LONGEST_REASON) or (
        "the row has no time" if row["status"] in PASSED and not is_timed(row) else ""
    )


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
