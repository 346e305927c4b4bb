"""The report of `attnbench diff`."""

import collections
from collections.abc import Iterator

from attnbench.analysis.investigation.changes import NOTABLE, REGRESSIONS, VERDICTS, Change, growth, is_beyond
from attnbench.analysis.investigation.kernels import kernel_times, short
from attnbench.analysis.investigation.pairs import conditions
from attnbench.analysis.investigation.selection import card, spelling
from attnbench.grouping import grouped
from attnbench.results.columns import Row, cell
from attnbench.results.standing import is_failure, is_timed, measured
from attnbench.results.wording import case_title, count_of, figure, warning_names
from attnbench.ui.terminal.console import print_heading, print_line, tabulate

_SETTINGS = ("timer", "driver", "plugin_digest", "variant", "options", "environment", "mask_path", "detail", "seed")
_MOST_KERNELS = 3
_WATCHED = ("peak_mem_mib", "mean_error")  # whatever the metric
_GROWN = 1.5
_HOST_SLOWDOWN = 1.5  # queued_ms has no interval, and moves by a third between honest runs


def print_diff(changes: list[Change], threshold: float) -> None:
    compared = sum(change.ratio is not None for change in changes)
    metric, least = changes[0].metric, f"A change needs over {threshold * 100:g}%"
    if is_time := metric == "time_ms":
        print_line(f"{count_of(compared, 'time')} compared. {least} and separated intervals.")
    else:
        print_line(f"{metric} compared in {count_of(compared, 'row')}. {least}.")
    _settings(changes)
    _kernels(changes)
    listed = [change for change in changes if _remarks(change, threshold) or change.verdict in NOTABLE]
    for title, alike in grouped(listed, lambda change: conditions(change.row)).items():
        print_heading(f"On {title}")
        alike.sort(key=lambda change: (VERDICTS.index(change.verdict), -(change.ratio or 0)))
        columns = ("old" + " ms" * is_time, "new" + " ms" * is_time, "change", "verdict", "backend", "case", "")
        tabulate(columns, [_line(change, threshold) for change in alike], right=columns[:3])
    counts = collections.Counter(change.verdict for change in changes)
    tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])
    regressions = sum(counts[verdict] for verdict in REGRESSIONS)
    print_heading(f"{count_of(regressions, 'regression') if regressions else 'No regression'}: {tally}.")


def _line(change: Change, threshold: float) -> tuple[str, ...]:
    times = (_figure_or_status(row, change.metric) if row else "" for row in (change.old, change.new))
    size = "" if change.ratio is None else f"{change.ratio - 1:+.1%}"
    remarks = "; ".join(_remarks(change, threshold))
    return *times, size, change.verdict, spelling(change.row), case_title(change.row), remarks


def _figure_or_status(row: Row, metric: str) -> str:
    return figure(measured(row, metric), 4) if is_timed(row) else row["status"]


def _remarks(change: Change, threshold: float) -> list[str]:
    old, new = change.old, change.new
    if not new:
        return []
    if not old:
        return [new["reason"] or "it has no time"] * is_failure(new)
    if change.ratio is None and is_timed(old) and is_timed(new):
        return [f"it has no {change.metric} now"] * (change.verdict == "missing")
    if change.ratio is None:
        reason = new["reason"] or ("it has a time now" if is_timed(new) else "it has no time")
        return [reason] if (old["status"], is_timed(old)) != (new["status"], is_timed(new)) else []
    remarks = []
    if change.verdict != "same":
        remarks += ["other kernels"] if kernel_times(old).keys() != kernel_times(new).keys() else []
        for side, row in (("old", old), ("new", new)):
            remarks += [f"{side}: {name}" for name in warning_names([row])]
    elif is_beyond(change.ratio, threshold):
        remarks.append("over the threshold, but the intervals overlap: rerun on a quieter machine")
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


def _settings(changes: list[Change]) -> None:
    matched = [(change.old, change.new) for change in changes if change.old and change.new]
    found = [(text, spelling(new)) for old, new in matched for text in _differences(old, new)]
    everyone = {spelling(new) for _, new in matched}
    if found:
        print_heading("What changed")
    for text, items in grouped(found, lambda item: item[0]).items():
        names = dict.fromkeys(name for _, name in items)
        print_line(f"- {text} ({'all backends' if len(names) == len(everyone) > 1 else ', '.join(names)})")


def _differences(old: Row, new: Row) -> Iterator[str]:
    before, after = ({"card": card(row)} | _versions(row) | {n: cell(row, n) for n in _SETTINGS} for row in (old, new))
    both_ran = is_timed(old) and is_timed(new)  # else an empty cell only shows how far the row got
    for name in before | after:
        values = before.get(name), after.get(name)
        if values[0] != values[1] and (both_ran or None not in values):
            yield f"{name}: {' -> '.join('none' if value is None else str(value) for value in values)}"


def _versions(row: Row) -> dict[str, str]:
    return {name: version for name, _, version in (item.partition("=") for item in (row["versions"] or "").split())}


def _kernels(changes: list[Change]) -> None:
    timed = [(change.old, change.new) for change in changes if change.old and change.new and change.ratio]
    changed = [(old, new) for old, new in timed if kernel_times(old).keys() != kernel_times(new).keys()]
    if changed:
        print_heading("Kernels that changed")
    for name, pairs in grouped(changed, lambda pair: spelling(pair[1])).items():
        print_line(f"- {name}, in {count_of(len(pairs), 'case')}")
        for word, sides in (("gone", pairs), ("new ", [(new, old) for old, new in pairs])):
            only = list(
                dict.fromkeys(k for own, other in sides for k in kernel_times(own) if k not in kernel_times(other))
            )
            for kernel in only[:_MOST_KERNELS]:
                print_line(f"    {word} {short(kernel)}")
            if len(only) > _MOST_KERNELS:
                print_line(f"    {word} and {len(only) - _MOST_KERNELS} more")
