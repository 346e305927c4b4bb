"""Judging one candidate kernel, from its rows and its rivals'."""

from attnbench.analysis.candidate_verdict import CandidateVerdict
from attnbench.analysis.ranking import ranked
from attnbench.grouping import grouped
from attnbench.results.columns import Row, as_row, cell
from attnbench.results.standing import is_exact, is_timed, time_of
from attnbench.results.wording import case_title
from attnbench.runtime.status import Status


def verdict_of(rows: list[Row], rival_rows: list[Row]) -> CandidateVerdict:
    if failed := next((row for row in rows if not is_timed(row)), None):
        return CandidateVerdict(
            Status(failed["status"]), failed["cause"], failed["reason"], case_title(failed), rows=rows
        )
    worst, total = min(rows, key=is_exact), _total(rows)
    status, reason = Status(worst["status"]), worst["reason"]
    alike = grouped(filter(is_exact, rival_rows), lambda row: (row["case_id"], row["timer"]))
    rivals = [alike.get((row["case_id"], row["timer"]), []) for row in rows]
    if not all(rivals):
        return CandidateVerdict(status, reason=reason, time_ms=time_of(total), rows=rows)
    baseline = _total([min(own, key=time_of) for own in rivals])
    place, slower = ranked([total, baseline])[1]
    return CandidateVerdict(
        status,
        reason=reason,
        time_ms=time_of(total),
        baseline_ms=time_of(baseline),
        speedup=time_of(baseline) / time_of(total),
        is_faster=slower is baseline and place == 2,
        rows=rows,
    )


def _total(rows: list[Row]) -> Row:
    """Returns one row with the sums of the times, and of the ends of their intervals."""
    columns = ("time_ms", "time_low_ms", "time_high_ms")
    return rows[0] | as_row({name: sum(cell(row, name) * (row["calls"] or 1) for row in rows) for name in columns})
