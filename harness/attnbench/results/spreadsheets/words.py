"""Truth values and dates, which a spreadsheet rewrites in its own language."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from attnbench.errors import InputError

_TRUE = ("true", "yes", "y", "on", "1", "1.0", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar")
_FALSE = ("false", "no", "n", "off", "0", "0.0", "falsch", "faux", "falso", "onwaar")

_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
# Only whole dates: dateutil would take what is missing from today's.
_LOCAL_DATE = re.compile(r"(\d{1,4})([./-])(\d{1,2})\2\d{1,4}(,?\s+\d\d?:[\d:]+\s*([AP]M)?)?", re.IGNORECASE)
_SERIAL_DATE = re.compile(r"[4-7]\d{4}([.,]\d+)?")
_SERIAL_EPOCH = datetime(1899, 12, 30)


def truth(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise InputError(f"{text!r} is neither true nor false. Write one of those.")
    return text.lower() in _TRUE


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether these dates are day/month or month/day, if a day past the 12th tells."""
    dates = [match for match in map(_LOCAL_DATE.fullmatch, set(texts)) if match and len(match[1]) < 3]
    orders = {int(date[1]) > 12 for date in dates if max(int(date[1]), int(date[3])) > 12}
    return orders.pop() if len(orders) == 1 else None


def utc_stamp(text: str, day_first: bool | None) -> str:
    """As 2026-01-31T09:30:00Z. A time without a zone is taken to be in UTC still."""
    if _STAMP.fullmatch(text):
        return text
    try:
        if _SERIAL_DATE.fullmatch(text):
            moment = _SERIAL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        elif match := _LOCAL_DATE.fullmatch(text):
            moment = _local(match, day_first)
        else:
            moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
        return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%dT%H:%M:%SZ}"
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a date. Write it as 2026-01-31T09:30:00Z.") from None


def _local(match: re.Match[str], day_first: bool | None) -> datetime:
    from dateutil.parser import parse

    month_day, day_month = (parse(match[0].replace(",", ""), dayfirst=order) for order in (False, True))
    if len(match[1]) == 4 or month_day == day_month:
        return month_day
    if match[2] != "." and day_first is None:
        raise InputError(f"{match[0]!r} could be day/month or month/day. Write it as 2026-01-31T09:30:00Z.")
    return day_month if match[2] == "." or day_first else month_day
