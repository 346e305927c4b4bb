"""One header, and the records below it."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from attnbench.errors import InputError
from attnbench.results.spreadsheets.numbers import Notation

looks_numeric = re.compile(r"\s*[0-9][0-9.,]*[kK]?\s*").fullmatch


def squash(name: str) -> str:
    """What is left of a column's name without letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


@dataclass
class Table:
    line: int
    header: list[str]
    separator: str
    records: dict[int, list[str]] = field(default_factory=dict)  # by the line on which each starts
    notes: list[int] = field(default_factory=list)  # the lines of titles and comments
    unfinished: int | None = None  # the line of a record that the file ends in, with no line break after it
    open_quote: bool = False  # whether that record ends within quotes

    def cells(self, index: int) -> Iterator[str]:
        return (record[index].strip() if index < len(record) else "" for record in self.records.values())

    def notation(self, indices: list[int]) -> Notation:
        """How numbers are written, judged by these columns."""
        cells = (record[index].strip() for record in self.records.values() for index in indices)
        return Notation(cells, self.separator if len(self.header) > 1 else None)

    def square(self, needed: list[int]) -> None:
        """Give each record the header's width. Only the cells of columns that are not needed may be left off."""
        if self.open_quote:
            raise InputError(f'line {self.unfinished}: a quote (") opens and never closes. Close it, or remove it.')
        width = len(self.header)
        least = max(needed) + 1
        is_even = len(set(map(len, self.records.values()))) == 1
        for line, record in self.records.items():
            if len(record) == width:
                continue
            counts = f"line {line}: it has {len(record)} cells, and the header on line {self.line} has {width}."
            if len(record) < least:
                raise InputError(f"{counts} Give each column a cell, even an empty one, or delete the line.")
            # A number that was split at its comma pushes an empty last cell out too.
            is_shifted = len(record) > width > least and not is_even and looks_numeric(record[width - 1])
            if is_shifted or "".join(record[width:]).strip():
                raise InputError(
                    f"{counts} Put quotes around a cell that holds {self.separator!r}, and give each row its own line."
                )
            record[:] = (record + [""] * width)[:width]
