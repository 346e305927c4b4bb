"""A family is the cases that differ only in their lengths, as the steps of `generate()` do."""

from typing import Any

from attnbench.operators.registry import PROPERTIES
from attnbench.problem import requests
from attnbench.problem.definitions import Values
from attnbench.problem.properties import LENGTHS

_MASKS_OF_LENGTHS = ("padding", "left-padding", "documents")


def family_of(values: Values) -> tuple[Any, ...]:
    """Takes a row, or a case's properties. Decoding, prefill and cross-attention are never of one family."""
    mask = values.get("mask") or ""
    kind = mask.partition(":")[0]
    shape = (bool(values["requests"]), values["seq"] == 1, values["seq"] == values.get("kv_seq"))
    varying = (*LENGTHS, "requests", "mask", "precision")
    fixed = tuple(values.get(name) for name in PROPERTIES if name not in varying)
    return (*shape, kind if kind in _MASKS_OF_LENGTHS else mask, *fixed)


def size_of(values: Values) -> int:
    """The number of scores for each head, which orders the cases of a family by their cost."""
    if values["requests"]:
        q_lens, kv_lens = requests.lengths(values["requests"])
        return sum(q * kv for q, kv in zip(q_lens, kv_lens, strict=True)) if values.get("kv_seq") else sum(q_lens)
    return values["batch"] * values["seq"] * (values.get("kv_seq") or 1)
