"""What a figure leaves out, said on the figure itself: it may travel without its page."""

import collections
from collections.abc import Iterable
from typing import TypeVar

from attnbench.analysis.report.charts.canvas import shortened
from attnbench.analysis.report.contests import Contest
from attnbench.grouping import grouped
from attnbench.results.columns import Row
from attnbench.results.wording import count_of, warning_names
from attnbench.runtime.status import Status

Item = TypeVar("Item")
_NAMED_BACKENDS = 6


def thinned(items: list[Item], most: int, what: str, notes: list[str], which: str = "evenly spread") -> list[Item]:
    """At most so many, evenly spread from the first to the last. Says so in `notes`."""
    if len(items) <= most:
        return items
    how = f"are drawn, {which}" if most > 1 else "is drawn"
    notes.append(f"Only {most} of {len(items):,} {what} {how}; choose others with --where.")
    return [items[round(index * (len(items) - 1) / max(most - 1, 1))] for index in range(most)]


def row_notes(contests: Iterable[Contest], drawn: list[Row]) -> list[str]:
    notes = []
    if warned := [row for row in drawn if row["warnings"]]:
        notes.append(f"Warnings on {count_of(len(warned), 'drawn row')}: {', '.join(warning_names(warned))}.")
    failed = grouped((row for contest in contests for row in contest.failed), lambda row: row["backend"])
    parts = []
    for backend in sorted(failed)[:_NAMED_BACKENDS]:
        counts = collections.Counter(
            row["status"] if row["status"] != Status.OK else "untimed" for row in failed[backend]
        )
        parts.append(f"{shortened(backend)} ({', '.join(f'{count:,} {status}' for status, count in counts.items())})")
    if len(failed) > _NAMED_BACKENDS:
        parts.append(f"and those of {count_of(len(failed) - _NAMED_BACKENDS, 'more backend')}")
    return notes + ([f"Rows left out: {', '.join(parts)}."] if parts else [])
