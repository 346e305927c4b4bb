"""The changes between two runs in words, for the terminal and for Markdown."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass

from attnbench.analysis.investigation.changes import NOTABLE, REGRESSIONS, VERDICTS, Change, growth
from attnbench.analysis.investigation.kernels import kernel_times, short
from attnbench.analysis.investigation.pairs import conditions
from attnbench.analysis.investigation.selection import gpu_name, spelling
from attnbench.grouping import grouped
from attnbench.results.columns import Row, cell
from attnbench.results.standing import is_failure, is_timed, margin_of, measured
from attnbench.results.wording import case_title, count_of, figure, warning_names

_SETTINGS = (
    "commit", "timer", "driver", "plugin_digest", "variant", "options", "environment", "mask_path", "detail", "seed",
)  # fmt: skip
_MOST_KERNELS = 3
_WATCHED = ("peak_mem_mib", "mean_error")  # whatever the metric
_GROWN = 1.5
_HOST_SLOWDOWN = 1.5  # queued_ms has no interval, and varies by a third between runs of the same code


@dataclass(frozen=True)
class ChangeReport:
    changes: list[Change]
    threshold: float

    @property
    def regressions(self) -> int:
        return sum(change.verdict in REGRESSIONS for change in self.changes)

    @property
    def metric(self) -> str:
        return self.changes[0].metric if self.changes else "time_ms"

    @property
    def headline(self) -> str:
        counts = collections.Counter(change.verdict for change in self.changes)
        tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])
        outcome = count_of(self.regressions, "regression") if self.regressions else "No regression"
        return f"{outcome}: {tally or 'no rows to compare'}."

    @property
    def rule(self) -> str:
        compared = sum(change.ratio is not None for change in self.changes)
        metric, least = self.metric, f"A change needs a factor above {1 + self.threshold:g}"
        if metric == "time_ms":
            return f"{count_of(compared, 'time')} compared. {least} and separated intervals."
        return f"{metric} compared in {count_of(compared, 'row')}. {least}."

    @property
    def advice(self) -> str:
        if not any(change.verdict == "cannot tell" for change in self.changes):
            return ""
        return "'cannot tell' means that the times are too noisy. Use a quieter machine, or raise --threshold."

    @property
    def columns(self) -> tuple[str, ...]:
        unit = " ms" * (self.metric == "time_ms")
        return f"old{unit}", f"new{unit}", "change", "verdict", "backend", "case", ""

    @property
    def tables(self) -> dict[str, list[tuple[str, ...]]]:
        """The rows that are worth reading, worst first, under their device and conditions."""
        listed = [one for one in self.changes if one.verdict in NOTABLE or _remarks(one)]
        listed.sort(key=lambda change: (VERDICTS.index(change.verdict), -(change.ratio or 0)))
        groups = grouped(listed, lambda change: conditions(change.row))
        return {title: [_line(change) for change in alike] for title, alike in groups.items()}

    @property
    def settings(self) -> list[str]:
        """What differs between the two sides, apart from the results."""
        matched = [(change.old, change.new) for change in self.changes if change.old and change.new]
        found = [(text, spelling(new)) for old, new in matched for text in _differences(old, new)]
        everyone, lines = {spelling(new) for _, new in matched}, []
        for text, items in grouped(found, lambda item: item[0]).items():
            names = dict.fromkeys(name for _, name in items)
            lines.append(f"- {text} ({'all backends' if len(names) == len(everyone) > 1 else ', '.join(names)})")
        return lines

    @property
    def kernels(self) -> list[str]:
        """For each backend, the kernels that only one side ran."""
        timed = [(change.old, change.new) for change in self.changes if change.old and change.new and change.ratio]
        changed = [(old, new) for old, new in timed if kernel_times(old).keys() != kernel_times(new).keys()]
        lines = []
        for name, pairs in grouped(changed, lambda pair: spelling(pair[1])).items():
            lines.append(f"- {name}, in {count_of(len(pairs), 'case')}")
            for word, sides in (("gone", pairs), ("new ", [(new, old) for old, new in pairs])):
                only = {k: None for own, other in sides for k in kernel_times(own) if k not in kernel_times(other)}
                lines += [f"    {word} {short(kernel)}" for kernel in list(only)[:_MOST_KERNELS]]
                if len(only) > _MOST_KERNELS:
                    lines.append(f"    {word} and {len(only) - _MOST_KERNELS} more")
        return lines


def _line(change: Change) -> tuple[str, ...]:
    times = (_figure_or_status(row, change.metric) if row else "" for row in (change.old, change.new))
    size = "" if change.ratio is None else f"{change.ratio - 1:+.1%}"
    remarks = "; ".join(_remarks(change))
    return *times, size, change.verdict, spelling(change.row), case_title(change.row), remarks


def _figure_or_status(row: Row, metric: str) -> str:
    return figure(measured(row, metric), 4) if is_timed(row) else row["status"]


def _remarks(change: Change) -> list[str]:
    old, new = change.old, change.new
    if not new:
        return []
    if not old:
        return [new["reason"] or "it has no time"] * is_failure(new)
    if change.ratio is None and is_timed(old) and is_timed(new):
        return [f"it has no {change.metric} now"] * (change.verdict == "missing")
    if change.ratio is None:
        reason = new["reason"] or ("it has a time now" if is_timed(new) else "it has no time")
        has_changed = (old["status"], is_timed(old)) != (new["status"], is_timed(new))
        return [reason] if has_changed or is_failure(new) else []
    remarks = []
    if change.verdict == "cannot tell":
        remarks.append(f"the intervals are ±{margin_of(old):.1%} and ±{margin_of(new):.1%}")
    if change.verdict != "same":
        remarks += ["other kernels"] if kernel_times(old).keys() != kernel_times(new).keys() else []
        for side, row in (("old", old), ("new", new)):
            remarks += [f"{side}: {name}" for name in warning_names([row])]
    elif (
        change.metric != "queued_ms"
        and new["timer"] != "host"
        and old["queued_ms"]
        and (new["queued_ms"] or 0) > _HOST_SLOWDOWN * old["queued_ms"]
    ):
        remarks.append(f"a call in a loop went from {figure(old['queued_ms'])} to {figure(new['queued_ms'])} ms")
    for metric in _WATCHED:
        if metric != change.metric and (growth(old, new, metric) or 0) > _GROWN:
            ends = " to ".join(figure(measured(row, metric)) for row in (old, new))
            remarks.append(f"{metric} went from {ends}, which --metric {metric} would fail")
    return remarks


def _differences(old: Row, new: Row) -> Iterator[str]:
    before, after = (
        {"device": gpu_name(row)} | _versions(row) | {n: cell(row, n) for n in _SETTINGS} for row in (old, new)
    )
    both_ran = is_timed(old) and is_timed(new)  # else an empty cell only shows how far the row got
    for name in before | after:
        values = before.get(name), after.get(name)
        if values[0] != values[1] and (both_ran or None not in values):
            yield f"{name}: {' -> '.join('none' if value is None else str(value) for value in values)}"


def _versions(row: Row) -> dict[str, str]:
    return {name: version for name, _, version in (item.partition("=") for item in (row["versions"] or "").split())}
