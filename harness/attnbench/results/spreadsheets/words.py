"""Truth values and dates, which a spreadsheet rewrites in its own language."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from attnbench.errors import InputError

_TRUE = ("true", "yes", "y", "on", "1", "1.0", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar")
_FALSE = ("false", "no", "n", "off", "0", "0.0", "falsch", "faux", "falso", "onwaar")

_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
# The start of a whole date. dateutil would take the missing parts of any other from today's date.
_DATE = re.compile(r"(\d{1,4})([./-])(\d{1,2})\2\d")
_SERIAL_DATE = re.compile(r"[4-7]\d{4}([.,]\d+)?")
_SERIAL_EPOCH = datetime(1899, 12, 30)


def truth(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise InputError(f"{text!r} is neither true nor false. Write one of those.")
    return text.lower() in _TRUE


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether these dates are day/month or month/day, if a day past the 12th tells."""
    dates = [(int(date[1]), int(date[3])) for date in map(_DATE.match, set(texts)) if date and len(date[1]) < 3]
    orders = {first > 12 for first, second in dates if max(first, second) > 12}
    return orders.pop() if len(orders) == 1 else None


def utc_stamp(text: str, day_first: bool | None) -> str:
    """Returns the time in the form 2026-01-31T09:30:00Z. A time without a zone is taken to be UTC."""
    if _STAMP.fullmatch(text):
        return text
    try:
        moment = _moment(text, day_first)
        return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%dT%H:%M:%SZ}"
    except (ValueError, OverflowError, Warning):
        raise InputError(f"{text!r} is not a date. Write it as 2026-01-31T09:30:00Z.") from None


def _moment(text: str, day_first: bool | None) -> datetime:
    from dateutil.parser import parse

    if _SERIAL_DATE.fullmatch(text):
        return _SERIAL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if not (date := _DATE.match(text)):
        raise ValueError(text)
    day_first = False if len(date[1]) == 4 else date[2] == "." or day_first
    with warnings.catch_warnings(action="error"):  # dateutil only warns of a zone that it does not know
        moment = parse(text.upper().replace(", ", " "), dayfirst=bool(day_first))
    if day_first is None and moment.month != moment.day <= 12:
        raise InputError(f"{text!r} could be day/month or month/day. Write it as 2026-01-31T09:30:00Z.")
    return moment
