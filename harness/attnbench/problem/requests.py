"""A batch of requests of unequal length, spelt as vLLM's benchmarks spell it: `2q2k_32q1s1k`."""

import functools
import re
from typing import Any

from attnbench.errors import InputError, located

MOST_REQUESTS = 16_384
LONGEST_SEQUENCE = 2**24
_LONGEST_SPELLING = 30_000  # a spreadsheet's cell holds little more

_NUMBER = "([0-9]{1,9}k?)"
_GROUP = re.compile(f"{_NUMBER}?q{_NUMBER}(?:s{_NUMBER}(?:-{_NUMBER})?)?")
_USAGE = "write it as [COUNT]qLEN[sTOTAL], such as q2k, 32q1s1k or 64q1s1k-8k, and join groups with _."

Lengths = tuple[int, ...]


def parse(value: Any) -> str | None:
    if (text := str(value).strip().lower()) == "none":
        return None
    if len(text) > _LONGEST_SPELLING:
        raise InputError(f"it may have {_LONGEST_SPELLING:,} characters at most. Write equal requests as COUNTqLEN.")
    lengths(text)
    return text


@functools.lru_cache(256)
def lengths(spelling: str) -> tuple[Lengths, Lengths]:
    """Each request's queries, and its keys."""
    q_lens: list[int] = []
    kv_lens: list[int] = []
    for number, group in enumerate(spelling.split("_"), start=1):
        with located(f"group {number}, {group!r}"):
            queries, totals = _group(group, room=MOST_REQUESTS - len(q_lens))
        q_lens += [queries] * len(totals)
        kv_lens += totals
    return tuple(q_lens), tuple(kv_lens)


def spelling_of(q_lens: Lengths, kv_lens: Lengths) -> str:
    return "_".join(f"q{q}" if q == kv else f"q{q}s{kv}" for q, kv in zip(q_lens, kv_lens, strict=True))


def _group(text: str, room: int) -> tuple[int, list[int]]:
    if not (match := _GROUP.fullmatch(text)):
        raise InputError(_USAGE)
    first_text = match[3] or match[2]
    count, queries, first, last = map(_number, (match[1] or "1", match[2], first_text, match[4] or first_text))
    if not (count and queries):
        raise InputError("a group needs a request, and a request needs a query. Give numbers from 1.")
    if count > room:
        raise InputError(f"a batch may have {MOST_REQUESTS:,} requests at most. Give fewer.")
    if max(first, last) > LONGEST_SEQUENCE:
        raise InputError(f"a request may have {LONGEST_SEQUENCE:,} keys at most. Give fewer.")
    if min(first, last) < queries:
        raise InputError(f"TOTAL counts the queries' own keys too. Make it at least {queries}.")
    if count == 1 and first != last:
        raise InputError("a range of lengths needs more than one request. Put a COUNT before the q.")
    return queries, [first + (last - first) * n // max(1, count - 1) for n in range(count)]


def _number(text: str) -> int:
    return int(text[:-1]) * 1024 if text.endswith("k") else int(text)
