"""Chooses the row to use when the files contain the same key more than once."""

from dataclasses import dataclass, field

from attnbench.grouping import grouped
from attnbench.results.columns import Row, key_of
from attnbench.results.standing import is_timed, latest_first, time_of, with_warning
from attnbench.results.wording import count_of
from attnbench.runtime.status import Status


@dataclass
class Repeats:
    standing: list[Row] = field(default_factory=list)
    superseded: list[Row] = field(default_factory=list)
    widest_ratio: float | None = None
    other_status: int = 0

    @property
    def notice(self) -> str:
        if not self.superseded:
            return ""
        text = (
            f"Some rows were measured more than once: {count_of(len(self.superseded), 'row')} set aside. "
            "The latest run of each is ranked and plotted; nothing is averaged."
        )
        if self.widest_ratio:
            text += f" Their times differ by up to {self.widest_ratio - 1:.1%}."
        if self.other_status:
            text += f" The status differs in {count_of(self.other_status, 'row')}."
        return text


def settle_repeats(rows: list[Row]) -> Repeats:
    found = Repeats()
    for runs in grouped(rows, lambda row: (*key_of(row), row["scenario"], row["device"])).values():
        in_order = latest_first(runs)
        by_timer: dict[str | None, Row] = {}
        latest = in_order[0]
        for row in in_order:
            # A row with another timer is a different measurement, not a repeat.
            if row is latest or (is_timed(latest) and is_timed(row) and row["timer"] not in by_timer):
                by_timer[row["timer"]] = row
                continue
            found.superseded.append(row)
            found.other_status += row["status"] != latest["status"]
            if is_timed(row) and is_timed(latest):
                ratio = time_of(row) / time_of(by_timer[row["timer"]])
                found.widest_ratio = max(found.widest_ratio or 1, ratio, 1 / ratio)
        was_wrong = any(row["status"] == Status.WRONG for row in runs)
        found.standing += [_with_warning(row) if was_wrong and is_timed(row) else row for row in by_timer.values()]
    return found


def _with_warning(row: Row) -> Row:
    warning = "wrong in an earlier run: the files disagree on this row; find what changed, or run it again"
    return with_warning(row, warning)
