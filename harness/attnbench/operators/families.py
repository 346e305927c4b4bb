"""A family is the cases that differ only in their lengths, as the steps of `generate()` do."""

import collections
import statistics
from collections.abc import Mapping
from typing import Any

from attnbench.grouping import grouped
from attnbench.operators.registry import PROPERTIES
from attnbench.problem import requests
from attnbench.problem.case import OwnCase, properties
from attnbench.problem.definitions import Values
from attnbench.problem.properties import LENGTHS

_MOST_EXACT = 8  # lengths in a family
_GROUPS = 5
_WIDEST_GAP = 2  # between the sizes of neighbours in one group
_LEAST_SHARE = 0.005  # of the work, for the cases below such a gap to get a group of their own
_MASKS_OF_LENGTHS = ("padding", "left-padding", "documents")


def family_of(values: Values) -> tuple[Any, ...]:
    """Takes a row, or a case's properties. Decoding, prefill and cross-attention are never of one family."""
    mask = values.get("mask") or ""
    shape = (bool(values["requests"]), values["seq"] == 1, values["seq"] == values.get("kv_seq"))
    varying = (*LENGTHS, "requests", "mask", "precision")
    fixed = tuple(values.get(name) for name in PROPERTIES if name not in varying)
    return (*shape, mask.partition(":")[0] if _lengths_in_mask(values) else mask, *fixed)


def _lengths_in_mask(values: Values) -> list[int]:
    """For one query, a batch that is padded alike on the left reads as a window, which grows with every token."""
    kind, *arguments = (values.get("mask") or "").split(":")
    has_lengths = kind in _MASKS_OF_LENGTHS or (kind == "window" and values["seq"] == 1)
    return [min(int(text), values["kv_seq"]) for text in arguments if has_lengths and text.isdecimal()]


def size_of(values: Values) -> int:
    """About the number of scores for each head that no padding hides, which orders a family's cases by their cost."""
    if values["requests"]:
        q_lens, kv_lens = requests.lengths(values["requests"])
        return sum(q * kv for q, kv in zip(q_lens, kv_lens, strict=True)) if values.get("kv_seq") else sum(q_lens)
    keys = values.get("kv_seq") or 1
    if lengths := _lengths_in_mask(values):  # a long document also has more queries
        keys = statistics.fmean(lengths, lengths if values["mask"].startswith("documents") else None)
    return max(1, round(values["batch"] * values["seq"] * keys))


def representatives(calls: Mapping[OwnCase, int]) -> dict[OwnCase, OwnCase]:
    """Maps each case to the case that represents it, which is itself unless its family has many lengths.

    A large family is sorted by size, and cut into groups of equal work, and also wherever the sizes jump. The member
    nearest to a group's mean size stands for the group, so that the total work hardly changes.
    """
    values = {case: properties(case) for case in calls}
    chosen = {case: case for case in calls}
    for family in grouped(calls, lambda case: family_of(values[case])).values():
        if len(family) <= _MOST_EXACT:
            continue
        # Under one window the sizes are equal, and the length of the KV cache decides.
        sizes = {case: (size_of(values[case]), values[case].get("kv_seq") or 1) for case in family}
        for group in _groups({case: sizes[case][0] for case in sorted(family, key=sizes.__getitem__)}, calls):
            weights = [calls[case] for case in group]
            means = [statistics.fmean(column, weights) for column in zip(*map(sizes.__getitem__, group), strict=True)]
            distances = {case: [abs(x - mean) for x, mean in zip(sizes[case], means, strict=True)] for case in group}
            chosen |= dict.fromkeys(group, min(group, key=distances.__getitem__))
    return chosen


def _groups(ascending: Mapping[OwnCase, int], calls: Mapping[OwnCase, int]) -> list[list[OwnCase]]:
    total = sum(calls[case] * size for case, size in ascending.items())
    groups, before, jumps, previous = collections.defaultdict(list), 0, 0, 0
    for case, size in ascending.items():
        jumps += size > _WIDEST_GAP * previous and before > _LEAST_SHARE * total
        groups[_GROUPS * before // total, jumps].append(case)
        before, previous = before + calls[case] * size, size
    return list(groups.values())
