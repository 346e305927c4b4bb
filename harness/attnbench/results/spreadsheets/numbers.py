"""Numbers, with a decimal point or comma, and with or without marks between thousands."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from attnbench.errors import InputError

_MOST_WITNESSES = 20_000
_OTHER = {".": ",", ",": "."}
_GRAMMARS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?[0-9])(?:[0-9]*|[1-9][0-9]{{0,2}}([{other} '\u2019_])[0-9]{{3}}(?:\1[0-9]{{3}})*)"
        rf"(?:\{mark}[0-9]*)?(?:[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, other in _OTHER.items()
}


class Notation:
    """A table's way of writing numbers. Only a number such as 1,234 needs it: any other speaks for itself."""

    def __init__(self, cells: Iterable[str], separator: str | None) -> None:
        self._cells = cells
        self._separator = separator

    @property
    def has_decimal_points(self) -> bool:
        return self._mark == "." or (self._mark is None and self._separator == ",")

    def real(self, text: str) -> float:
        return float(self._choose(text, _readings(text), usual="." if "." in text else None))

    def whole(self, text: str, may_be_rounded: bool = False) -> int:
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
        cells = {cell for cell in itertools.islice(self._cells, _MOST_WITNESSES) if "." in cell or "," in cell}
        marks = [
            mark
            for mark, other in _OTHER.items()
            if any(not _GRAMMARS[other].fullmatch(cell) for cell in filter(_GRAMMARS[mark].fullmatch, cells))
        ]
        return marks[0] if len(marks) == 1 else None


def _readings(text: str) -> dict[str, Decimal]:
    """What the text means under each decimal mark that it allows."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    return {
        mark: Decimal(re.sub(f"[{_OTHER[mark]} '\u2019_]", "", text).replace(mark, "."))
        for mark, grammar in _GRAMMARS.items()
        if grammar.fullmatch(text)
    }
