"""Reads the events of a Chrome trace one at a time, since a whole trace can be larger than the memory."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from attnbench.errors import InputError

_CHUNK = 1 << 20
_LONGEST_EVENT = 16 * _CHUNK
_START = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")


def events_in(file: IO[str], most_characters: int) -> Iterator[Any]:
    text, decoder = file.read(_LONGEST_EVENT), json.JSONDecoder(strict=False)
    if not (start := _START.search(text)):
        raise InputError("it has no traceEvents. Give a file from the profiler's export_chrome_trace.")
    at, count = start.end(), len(text)
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if text.startswith("]", at):
            return
        try:
            event, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):  # the event may go on in the next chunk
            if not (more := file.read(_CHUNK)) or len(text) - at > _LONGEST_EVENT:
                place = f"{count - len(text) + at:,}"
                raise InputError(f"it is damaged or cut short, near character {place}. Export it again.") from None
            text, at, count = text[at:] + more, 0, count + len(more)
            if count > most_characters:
                raise InputError(f"it unpacks to over {most_characters >> 30} GiB. Profile fewer steps.") from None
        else:
            yield event
