"""A batch of requests in words, such as "2 prefill chunks and 62 decoding requests"."""

import collections
import functools
import hashlib
from collections.abc import Iterable

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.problem.requests import lengths

_KINDS = ("prompt", "prefill chunk", "decoding request")
_LONGEST_DECODING_STEP = 16  # speculative decoding checks a few tokens in each step
_LONGEST_SPELLING = 48


def requests_title(spelling: str) -> str:
    """Stands alone: where other requests could have the same words, the spelling follows them."""
    is_said_in_full = "_" not in spelling and "-" not in spelling
    return _words(spelling) if is_said_in_full else _words_and_spelling(spelling)


def requests_titles(spellings: Iterable[str | None]) -> dict[str | None, str]:
    """Returns a different title for each spelling. It is words alone, unless two have the same words."""
    words = {spelling: _words(spelling) for spelling in spellings if spelling}
    uses = collections.Counter(words.values())
    return {spelling: text if uses[text] == 1 else _words_and_spelling(spelling) for spelling, text in words.items()}


def _words_and_spelling(spelling: str) -> str:
    if len(spelling) <= _LONGEST_SPELLING:
        return f"{_words(spelling)} ({spelling})"
    return f"{_words(spelling)} (hash {hashlib.sha256(spelling.encode(errors='replace')).hexdigest()[:8]})"


@functools.lru_cache(4096)
def _words(spelling: str) -> str:
    try:
        q_lens, kv_lens = lengths(spelling)
    except InputError:  # a cell that was edited
        return f"requests {spelling}"
    kinds = grouped(zip(q_lens, kv_lens, strict=True), lambda request: _kind(*request))
    *others, text = (f"{len(kinds[kind]):,} {kind}{'s' * (len(kinds[kind]) > 1)}" for kind in _KINDS if kind in kinds)
    if others:
        text = f"{', '.join(others)} and {text}"
    elif max(q_lens) > 1:
        text += f" of {_span(q_lens)} tokens"
    return text if q_lens == kv_lens and not others else f"{text}, KV length {_span(kv_lens)}"


def _kind(q_len: int, kv_len: int) -> str:
    if q_len == kv_len > 1:
        return "prompt"
    return "decoding request" if q_len <= _LONGEST_DECODING_STEP else "prefill chunk"


def _span(values: tuple[int, ...]) -> str:
    return " to ".join(map(str, sorted({min(values), max(values)})))
