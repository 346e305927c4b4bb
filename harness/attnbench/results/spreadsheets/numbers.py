"""Numbers, with a decimal point or comma, and with or without marks between thousands."""

import contextlib
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from attnbench.errors import InputError

_LOCALES = {".": "en", ",": "de"}  # by decimal mark. Each has the other mark between thousands.
_SPACE_BETWEEN_THOUSANDS = re.compile(r"(?<=[0-9])[ '\u2019](?=[0-9]{3}\b)")
_MOST_WITNESSES = 1000


class Notation:
    """A table's way of writing numbers. Only a number such as 1,234 needs it, since any other has one meaning."""

    def __init__(self, cells: Iterable[str], separator: str | None) -> None:
        self._cells = cells
        self._separator = separator

    def real(self, text: str) -> float:
        if self._mark and ("," if self._mark == "." else ".") not in text:  # nearly every cell, and so done quickly
            with contextlib.suppress(ValueError):
                if math.isfinite(number := float(text.replace(",", "."))):
                    return number
        return float(self._choose(text, _readings(text), usual="." if "." in text else None))

    def whole(self, text: str, may_be_rounded: bool = False) -> int:
        if text.isdecimal() and len(text) < 24:
            return int(text)
        readings = _readings(text)
        if len(readings) > 1 and not self._mark and self._separator != ",":
            readings = {mark: number for mark, number in readings.items() if number == int(number)}
        number = self._choose(text, readings, usual=".")
        if number != int(number) or abs(number) >= 2**80:
            raise InputError(f"{text!r} is not a whole number. Write it in plain digits.")
        if int(number.as_tuple().exponent) > 0 and not may_be_rounded:
            raise InputError(f"{text!r} may have been rounded. Write all of its digits.")
        return int(number)

    def _choose(self, text: str, readings: dict[str, Decimal], usual: str | None) -> Decimal:
        if not readings:
            raise InputError(f"{text!r} is not a number. Write one number, without a unit.")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if mark := self._mark or (usual if self._separator == "," else None):
            return readings[mark]
        small, large = sorted(readings.values())
        raise InputError(
            f"{text!r} could be {small.normalize():f} or {large}, and the other numbers do not settle it. "
            f"Write {large}, or add a 0 to the decimals."
        )

    @functools.cached_property
    def _mark(self) -> str | None:
        """The decimal mark, if some numbers allow only one, and they agree."""
        witnesses = set(itertools.islice((cell for cell in self._cells if "." in cell or "," in cell), _MOST_WITNESSES))
        if self._separator == "," and not any("," in cell for cell in witnesses):  # as in the files that we write
            return "."
        marks = {mark for readings in map(_readings, witnesses) if len(readings) == 1 for mark in readings}
        return marks.pop() if len(marks) == 1 else None


def _readings(text: str) -> dict[str, Decimal]:
    """What the text means under each decimal mark that it allows."""
    from babel.numbers import parse_decimal

    text = _SPACE_BETWEEN_THOUSANDS.sub("", unicodedata.normalize("NFKC", text).replace("\u2212", "-"))
    readings = {}
    for mark, locale in _LOCALES.items():
        with contextlib.suppress(ValueError, ArithmeticError):
            if math.isfinite(number := parse_decimal(text.removeprefix("+"), locale, strict=True)):
                readings[mark] = number
    return readings
