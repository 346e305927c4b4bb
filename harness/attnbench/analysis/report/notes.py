"""Notes on what a figure leaves out. They are drawn on the figure, since it may be shared without its page."""

import collections
from typing import TypeVar

from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.report.records import Record
from attnbench.grouping import grouped
from attnbench.results.wording import count_of, few, rank_warnings, row_label, warning_names

Item = TypeVar("Item")


def thinned(items: list[Item], most: int, what: str, notes: list[str]) -> list[Item]:
    """Returns at most `most` items, evenly spread, and adds a note if any were left out."""
    if len(items) <= most:
        return items
    notes.append(f"Only {most} of {len(items):,} {what} are drawn, evenly spread; choose others with --where.")
    return [items[round(index * (len(items) - 1) / max(most - 1, 1))] for index in range(most)]


def variant_notes(drawn: list[Record]) -> list[str]:
    if not (chosen := [record for record in drawn if record["series"] != record["label"]]):
        return []
    names = few(list(dict.fromkeys(record["label"] for record in chosen)), 6)
    return [f"The best variant is a backend's fastest right one, chosen anew in each case: {names}."]


def row_notes(sweep: Sweep, with_lossy: bool) -> list[str]:
    """`with_lossy`: whether the figure draws approximate rows."""
    notes = []
    if sweep.mixtures:
        columns = dict.fromkeys(column for mixture in sweep.mixtures for column in mixture.differences)
        notes.append(f"Rows differ in {' and '.join(columns)} within: {few([it.backend for it in sweep.mixtures])}.")
    if warned := [row for row in sweep.timed if rank_warnings(row)]:
        notes.append(f"Warnings on {count_of(len(warned), 'row')}: {', '.join(warning_names(warned))}.")
    absent = [row for contest in sweep.contests for row in contest.failed] + ([] if with_lossy else sweep.lossy)
    parts = []
    for backend, rows in sorted(grouped(absent, row_label).items()):
        counts = collections.Counter(row["status"] for row in rows)
        parts.append(f"{backend} ({', '.join(f'{count:,} {status}' for status, count in counts.items())})")
    parts.sort(key=lambda part: "wrong" not in part)
    return notes + [f"Rows left out: {few(parts, 6)}."] * bool(parts)
