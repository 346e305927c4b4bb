"""Finding the tables in a file. Joined files give one each, with their own columns and separators."""

import csv
from collections.abc import Container

from attnbench.errors import InputError
from attnbench.results.spreadsheets.table import Table, looks_numeric, squash
from attnbench.text import decode

_SEPARATORS = ",;\t|"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_TITLE_LINES = 100
_COMMENTS = ("#", "```")

csv.field_size_limit(2**31 - 1)  # a plugin's note may be of any length


class NoHeader(InputError):
    """No line names a known column. The caller knows which to ask for."""


def read_tables(data: bytes, known: Container[str]) -> list[Table]:
    """A header is a line that names `known` columns, which are given squashed. An empty file has no tables."""
    lines = _lines(data)
    if not any(map(str.strip, lines)):
        return []
    tables = [_first_table(lines, known)]
    while following := _fill(tables[-1], lines, known):
        tables.append(following)
    return tables


def _lines(data: bytes) -> list[str]:
    """Returns the lines without their line breaks. The last is empty if the file ends in a line break."""
    if data.startswith(_WORKBOOKS):
        raise InputError("it is a workbook or an archive. Save the sheet as CSV.")
    text = decode(data).replace("\r\n", "\n").replace("\r", "\n")
    # Joined files keep their byte-order marks, as three letters beside Windows-1252. A power cut can leave NULs.
    return text.replace("\ufeff", "").replace("ï»¿", "").replace("\0", "").split("\n")


def _first_table(lines: list[str], known: Container[str]) -> Table:
    top = range(1, min(len(lines), _MOST_TITLE_LINES) + 1)
    # One known name may be a title's, so it makes a header only where no line has two.
    table = next(filter(None, (_headed(lines, line, known, least) for least in (2, 1) for line in top)), None)
    if table is None:
        raise NoHeader
    for line in range(1, table.line):
        cells = [cell for cell in _split(lines[line - 1], table.separator) if cell.strip()]
        if len(list(filter(looks_numeric, cells))) > 1:
            raise InputError(f"line {line}: it has figures, but the header is on line {table.line}. Move that up.")
        if cells and not cells[0].lower().startswith("sep="):
            table.notes.append(line)
    return table


def _headed(lines: list[str], line: int, known: Container[str], least: int) -> Table | None:
    """The table that starts at this line, if it names enough known columns."""

    def named(table: Table) -> int:
        return sum(squash(name) in known for name in table.header)

    text = lines[line - 1]
    best = max((Table(line, [name.strip() for name in _split(text, mark)], mark) for mark in _SEPARATORS), key=named)
    return best if named(best) >= least else None


def _split(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _fill(table: Table, lines: list[str], known: Container[str]) -> Table | None:
    """Read the table's records, and return the table that follows it."""
    # The line past the end is part of a record only if a quote is still open.
    below = (lines[index] + "\n" if index < len(lines) else "\n" for index in range(table.line, len(lines) + 1))
    reader = csv.reader(below, delimiter=table.separator, skipinitialspace=True)
    width, last = len(table.header), table.line
    try:
        for record in reader:
            line, last = last + 1, table.line + reader.line_num
            if len(record) != width or not any(map(looks_numeric, record)):  # else it is plainly data
                if not (filled := [cell.strip() for cell in record if cell.strip()]):
                    continue
                if following := _next_table(table, lines, line, known):
                    return following
                if len(filled) == 1 and record[0].startswith(_COMMENTS):
                    table.notes.append(line)
                    continue
            table.records[line] = record
            if last >= len(lines):
                table.unfinished, table.open_quote = line, last > len(lines)
            if line < last and _holds_rows(record, table):
                raise InputError(f'line {line}: a quote (") takes in the rows below it. Close it, or remove it.')
    except csv.Error as error:
        raise InputError(f'line {last + 1}: {error}. Look for a quote (") that never closes.') from None
    return None


def _next_table(table: Table, lines: list[str], line: int, known: Container[str]) -> Table | None:
    following = _headed(lines, line, known, 1 if lines[line - 1] == lines[table.line - 1] else 2)
    # With figures, it is a row and a header on one line: the first file had no final line break.
    if not following or (following.header != table.header and any(map(looks_numeric, following.header))):
        return None
    while table.records and len(table.header) > 1 and _is_title(table.records[above := next(reversed(table.records))]):
        following.notes.insert(0, above)
        del table.records[above]
    return following


def _is_title(record: list[str]) -> bool:
    return record[0].strip()[:1].isalpha() and record[0].count(";") < 2 and not "".join(record[1:]).strip()


def _holds_rows(record: list[str], table: Table) -> bool:
    inner = [part.split(table.separator) for cell in record for part in cell.split("\n")[1:]]
    return any(len(cells) >= len(table.header) and any(map(looks_numeric, cells)) for cells in inner)
