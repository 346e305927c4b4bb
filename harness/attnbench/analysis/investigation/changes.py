"""Matching the rows of two runs, and judging each match."""

import math
from dataclasses import dataclass

from attnbench.analysis.investigation.selection import gpu_name, spelling
from attnbench.analysis.ranking import is_clearly_slower
from attnbench.errors import InputError, unknown
from attnbench.grouping import grouped
from attnbench.results.columns import KEY, Key, Row, cell, key_of
from attnbench.results.standing import interval_of, is_exact, is_failure, is_timed, latest, measured, time_of

REGRESSIONS = ("slower", "worse", "now fails", "new failure", "fails differently", "now approximate", "missing")
NOTABLE = (*REGRESSIONS, "cannot tell", "faster", "better")
VERDICTS = (*NOTABLE, "same", "not measured", "now ok", "new", "never ok")
# The columns for --metric, where lower is better. Each has an absolute difference below which a change is ignored.
METRICS = {
    "time_ms": 0.0, "queued_ms": 0.0, "wall_ms": 0.0, "plan_ms": 0.0, "setup_s": 0.1, "peak_mem_mib": 0.01,
    "total_mem_mib": 0.01, "mean_error": 1e-9, "error": 1e-9,
}  # fmt: skip
_FORCE = "Add --force to compare them anyway."
_KEY_BY_OPTIONS = tuple("options" if name == "variant" else name for name in KEY)


@dataclass(frozen=True)
class Change:
    old: Row | None
    new: Row | None
    verdict: str
    metric: str = "time_ms"

    @property
    def row(self) -> Row:
        return self.new or self.old or Row()

    @property
    def ratio(self) -> float | None:
        return growth(self.old, self.new, self.metric) if self.old and self.new else None


def growth(old: Row, new: Row, metric: str) -> float | None:
    """The new figure over the old, where both rows passed and have it."""
    before, after = measured(old, metric), measured(new, metric)
    if before is None or after is None or not (is_timed(old) and is_timed(new)):
        return None
    return 1.0 if abs(after - before) <= METRICS[metric] else after / before if before else math.inf


def parse_metric(text: str) -> str:
    if (metric := text.strip().lower().replace("-", "_")) not in METRICS:
        raise unknown("--metric", text, METRICS)
    return metric


def parse_threshold(text: str) -> float:
    """Converts a percentage to a fraction."""
    try:
        if 0 <= (percent := float(text.strip().removesuffix("%"))) < math.inf:
            return percent / 100
    except ValueError:
        pass
    raise InputError(f"--threshold {text}: give a percentage of 0 or more, such as 5.")


def is_beyond(ratio: float, threshold: float) -> bool:
    """Returns whether the ratio exceeds the threshold.

    It divides the longer time over the shorter, so that swapping the files only swaps faster and slower.
    """
    return ratio > 1 + threshold or ratio * (1 + threshold) < 1


def without_repeats(rows: list[Row]) -> list[Row]:
    return [latest(same) for same in grouped(rows, lambda row: (key_of(row), gpu_name(row))).values()]


def compare_runs(
    old: list[Row], new: list[Row], threshold: float, force: bool, metric: str = "time_ms"
) -> list[Change]:
    """Matches rows like `match_runs`, but raises InputError if nothing can be compared."""
    changes = match_runs(old, new, threshold, force, metric)
    if not any(change.old and change.new for change in changes) and not any(map(is_failure, new)):
        raise InputError(f"the files have no row in common: {_mismatch(old, new)}")
    if not any(change.ratio is not None or change.verdict in REGRESSIONS for change in changes):
        if any(change.verdict == "not measured" for change in changes):
            raise InputError(f"no row has {metric} in both files. Choose another --metric, or run both again.")
        raise InputError("no row is ok in both files, so no time was compared. Give an OLD file with ok rows.")
    return changes


def match_runs(old: list[Row], new: list[Row], threshold: float, force: bool, metric: str = "time_ms") -> list[Change]:
    """Each side has one row for a key on a kind of GPU."""
    former = _former_keys(old, new)
    old_keys, new_keys = grouped(old, key_of), grouped(new, lambda row: former.get(key_of(row), key_of(row)))
    return [
        Change(before, after, _verdict(before, after, threshold, force, metric), metric)
        for key in old_keys | new_keys
        for before, after in _matches(old_keys.get(key, []), new_keys.get(key, []), force)
    ]


def _former_keys(old: list[Row], new: list[Row]) -> dict[Key, Key]:
    """Maps new keys to old ones, for variants that differ only in name.

    That happens with `--option`, as in the command of `repro`, because it does not name its variant.
    """
    before, after = _unmatched_by_options(old, new), _unmatched_by_options(new, old)
    pairs = [(before[alike], after[alike]) for alike in before if alike in after]
    return {now[0]: then[0] for then, now in pairs if len(then) == len(now) == 1}


def _unmatched_by_options(rows: list[Row], others: list[Row]) -> dict[Key, list[Key]]:
    matched = set(map(key_of, others))
    left = {key_of(row): row for row in rows if row["options"] and key_of(row) not in matched}
    return grouped(left, lambda key: tuple(cell(left[key], name) for name in _KEY_BY_OPTIONS))


def _matches(old: list[Row], new: list[Row], force: bool) -> list[tuple[Row | None, Row | None]]:
    before, after = ({gpu_name(row): row for row in rows} for rows in (old, new))
    if not old or not new or before.keys() & after.keys():
        return [(before.get(name), after.get(name)) for name in before | after]
    gpus = f"OLD ran on {' and '.join(before)}, and NEW on {' and '.join(after)}."
    if len(old) > 1 or len(new) > 1:
        raise InputError(f"{gpus} Give files that hold one kind of GPU each.")
    if not force:
        raise InputError(f"{gpus} {_FORCE}")
    return [(old[0], new[0])]


def _verdict(old: Row | None, new: Row | None, threshold: float, force: bool, metric: str) -> str:
    if old is None or not is_timed(old):
        return _verdict_without_an_old_time(old, new)
    if new is None:
        return "missing"
    if not is_timed(new):
        return "now fails"
    if is_exact(old) and not is_exact(new):
        return "now approximate"
    if metric != "time_ms":  # these have no interval
        if (ratio := growth(old, new, metric)) is None:
            return "not measured" if measured(old, metric) is None else "missing"
        return ("worse" if ratio > 1 else "better") if is_beyond(ratio, threshold) else "same"
    if old["timer"] != new["timer"] and not force:
        raise InputError(f"{spelling(old)} was timed by {old['timer']} in OLD, and by {new['timer']} in NEW. {_FORCE}")
    return _time_verdict(old, new, threshold)


def _time_verdict(old: Row, new: Row, threshold: float) -> str:
    """Two times are the same only if their intervals rule out a change beyond the threshold."""
    if is_beyond(time_of(new) / time_of(old), threshold):
        if is_clearly_slower(new, old):
            return "slower"
        return "faster" if is_clearly_slower(old, new) else "cannot tell"
    (old_low, old_high), (new_low, new_high) = interval_of(old), interval_of(new)
    return "cannot tell" if max(new_high / old_low, old_high / new_low) > 1 + threshold else "same"


def _verdict_without_an_old_time(old: Row | None, new: Row | None) -> str:
    """Any failure that the old file did not have is a regression."""
    if new and is_failure(new):
        if old is None:
            return "new failure"
        if not is_failure(old):
            return "now fails"
        if old["status"] != new["status"]:
            return "fails differently"
    if old is None:
        return "new"
    return "now ok" if new and is_timed(new) else "never ok"


def _mismatch(old: list[Row], new: list[Row]) -> str:
    for column in KEY[1:]:
        before, after = ({str(cell(row, column)) for row in rows} for rows in (old, new))
        if not before & after:
            hint = " A plugin is named after its file, so keep the file's name." if column == "backend" else ""
            sides = f"OLD has {column} {', '.join(sorted(before))}, and NEW has {', '.join(sorted(after))}"
            return f"{sides}. Run both alike.{hint}"
    return "no backend ran the same case in both. Run both with the same scenario and options."
