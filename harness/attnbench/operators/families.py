"""A family is the cases that differ only in their lengths, as the steps of `generate()` do."""

import collections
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
_MASKS_OF_LENGTHS = ("padding", "left-padding", "documents")


def family_of(values: Values) -> tuple[Any, ...]:
    """Takes a row, or a case's properties. Decoding, prefill and cross-attention are never of one family."""
    mask = values.get("mask") or ""
    kind = mask.partition(":")[0]
    shape = (bool(values["requests"]), values["seq"] == 1, values["seq"] == values.get("kv_seq"))
    varying = (*LENGTHS, "requests", "mask", "precision")
    fixed = tuple(values.get(name) for name in PROPERTIES if name not in varying)
    # For one query, a batch that is padded alike on the left reads as a window, which grows with every token.
    follows_lengths = kind in _MASKS_OF_LENGTHS or (kind == "window" and values["seq"] == 1)
    return (*shape, kind if follows_lengths else mask, *fixed)


def size_of(values: Values) -> int:
    """The number of scores for each head, which orders the cases of a family by their cost."""
    if values["requests"]:
        q_lens, kv_lens = requests.lengths(values["requests"])
        return sum(q * kv for q, kv in zip(q_lens, kv_lens, strict=True)) if values.get("kv_seq") else sum(q_lens)
    return values["batch"] * values["seq"] * (values.get("kv_seq") or 1)


def representatives(calls: Mapping[OwnCase, int]) -> dict[OwnCase, OwnCase]:
    """Maps each case to the case that represents it, which is itself unless its family has many lengths.

    A large family is sorted by size, and cut into groups of equal work. The member nearest to a group's mean size
    stands for the group, so that the total work hardly changes.
    """
    values = {case: properties(case) for case in calls}
    chosen = {case: case for case in calls}
    for family in grouped(calls, lambda case: family_of(values[case])).values():
        if len(family) <= _MOST_EXACT:
            continue
        sizes = {case: size_of(values[case]) for case in family}
        total, before = sum(calls[case] * size for case, size in sizes.items()), 0
        groups = collections.defaultdict(list)
        for case in sorted(family, key=sizes.__getitem__):
            groups[_GROUPS * before // total].append(case)
            before += calls[case] * sizes[case]
        for group in groups.values():
            mean = sum(calls[case] * sizes[case] for case in group) / sum(calls[case] for case in group)
            distances = {case: abs(sizes[case] - mean) for case in group}
            chosen |= dict.fromkeys(group, min(group, key=distances.__getitem__))
    return chosen
