"""What `compare --watch` prints after a save."""

from attnbench.analysis.answer.headline import WIDEST_TIE
from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.ranking import places, ranked
from attnbench.grouping import grouped
from attnbench.results.columns import Key, Row, key_of
from attnbench.results.standing import is_exact, is_timed, time_of
from attnbench.results.wording import case_title, figure, row_label
from attnbench.ui.terminal.console import print_heading, print_line
from attnbench.ui.terminal.tables import print_tables

_MOST_TABLES = 2


class Changes:
    """Remembers each row's last time, even across a save that broke the plugin."""

    def __init__(self, rows: list[Row]) -> None:
        self._last: dict[Key, Row] = {key_of(row): row for row in rows if is_timed(row)}

    def print(self, names: list[str], rows: list[Row]) -> None:
        by_case = grouped(rows, lambda row: row["case_id"])
        if len(by_case) <= _MOST_TABLES:
            print_tables(Summary(rows).contests)
        print_heading("Since the last save")
        for case_rows in by_case.values():
            for row in (row for row in case_rows if row["backend"] in names):
                case = f" ({case_title(row)})" if len(by_case) > 1 else ""
                print_line(f"{row_label(row)}: {self._outcome(row, case_rows)}{case}")
        self._last |= {key_of(row): row for row in rows if is_timed(row)}

    def _outcome(self, row: Row, case_rows: list[Row]) -> str:
        if not is_timed(row):
            return f"{row['status']}: {row['reason']}"
        rivals = [other for other in case_rows if is_exact(other) and other["timer"] == row["timer"]]
        ranks = (f"rank {place} of {len(rivals)}" for place, other in places(rivals) if other is row)
        now = f"{figure(time_of(row), 4)} ms, {next(ranks, row['status'])}"
        if not (last := self._last.get(key_of(row))):
            return now
        ratio = time_of(row) / time_of(last)
        change = f"{1 / ratio:.2f}× faster than" if ratio < 1 else f"{ratio:.2f}× slower than"
        if ranked([row, last])[1][0] == 1:
            change = "the same as" if max(ratio, 1 / ratio) <= WIDEST_TIE else "too noisy to tell from"
        return f"{now}, {change} {figure(time_of(last), 4)} ms"
