"""The file of a run. It is a valid CSV that holds every finished row, at whatever moment the process dies."""

import contextlib
import csv
import fcntl
import io
import os
from collections.abc import Iterator
from pathlib import Path

from attnbench.errors import InputError
from attnbench.results.cells import csv_line, from_cell, to_cell
from attnbench.results.columns import COLUMNS, SCHEMA, Row, key_of


class SaveError(Exception):
    """The file could not be written. What it held before is intact."""


class Store:
    """Rows by key. Columns that a user has added to the file are kept."""

    def __init__(self, path: Path, rows: list[Row]) -> None:
        self.path = path
        self.rows = {key_of(row): row for row in rows}
        self._columns = list(dict.fromkeys([*COLUMNS, *(rows[0] if rows else ())]))
        self._written = False

    def add(self, row: Row) -> None:
        replaces = key_of(row) in self.rows
        self.rows[key_of(row)] = row
        if replaces or not self._written:
            self.write()
            return
        with self._saving(), self.path.open("ab", buffering=0) as file:
            size, line = file.tell(), self._line(row)
            try:
                while line:
                    line = line[file.write(line) :]
            except BaseException:
                file.truncate(size)
                raise

    def write(self) -> None:
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        with self._saving():
            try:
                draft.write_bytes(b"".join([csv_line(self._columns), *map(self._line, self.rows.values())]))
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        self._written = True

    def _line(self, row: Row) -> bytes:
        return csv_line(to_cell(column, row.get(column)) for column in self._columns)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SaveError(
                f"cannot write {self.path}: {error.strerror}. Its rows so far are intact: make room, then add --resume."
            ) from None


@contextlib.contextmanager
def claim(path: Path, log_folder: Path) -> Iterator[None]:
    """Keep a second run from writing the same file. The lock is on the folder of its logs, which is never replaced."""
    try:
        log_folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(log_folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot write to {path.parent}: {error.strerror}. Choose another place with --out.") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing {path}. Wait for it, or choose another --out.") from None
        except OSError:
            pass  # a network file system without locks
        yield
    finally:
        os.close(descriptor)


def read_rows(path: Path) -> list[Row]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
        lines = list(csv.reader(io.StringIO(text, newline="")))
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as a result CSV: {error}.") from None
    if not lines:
        return []
    header, *records = lines
    if missing := [name for name in COLUMNS if name not in header]:
        raise InputError(
            f"{path} is not a result CSV: it has no column {missing[0]}. Restore it, or choose another --out."
        )
    if (
        records
        and not text.endswith("\n")
        and not dict(zip(header, records[-1], strict=False)).get("started_at", "").endswith("Z")
    ):
        records.pop()  # torn by a power cut: the last thing written of a row is its time stamp
    rows = []
    for number, cells in enumerate(records, start=2):
        if not any(cells):
            continue
        try:
            row = {column: from_cell(column, cell) for column, cell in zip(header, cells, strict=True)}
        except ValueError as error:
            raise InputError(f"{path}, line {number}, is damaged ({error}). Mend or delete that line.") from None
        if row["schema"] != SCHEMA:
            raise InputError(f"{path} has schema {row['schema']}, and this attnbench reads {SCHEMA}. Upgrade it.")
        rows.append(dict.fromkeys(COLUMNS) | row)
    return rows
