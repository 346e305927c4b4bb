"""The file of a run. It is a valid CSV that holds every finished row, at whatever moment the process dies."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from attnbench.errors import InputError
from attnbench.paths import log_folder_of, verdict_path_of
from attnbench.results.cells import columns_of, csv_lines, row_line
from attnbench.results.columns import Key, Row, key_of


class SaveError(Exception):
    """The file could not be written. What it held before is intact."""


class Store:
    """Rows by key. Columns that a user has added to the file are kept."""

    def __init__(self, path: Path, rows: list[Row]) -> None:
        self.path = path
        self.rows: dict[Key, Row] = {}
        for row in rows:
            if self.rows.setdefault(key_of(row), row) is not row:
                raise InputError(
                    f"cannot resume {path}: it has two rows for {row['backend']}, variant {row['variant']}, on case "
                    f"{row['case_id']}, and one would be lost. Delete one, or resume the files that it was joined from."
                )
        self._columns = columns_of(rows)
        self._found = rows
        self._written = False
        self._due: set[Key] = set()
        self._held_back: set[Key] = set()  # in `rows`, and not in the file

    @contextlib.contextmanager
    def replacing(self, keys: Iterable[Key]) -> Iterator[None]:
        """Announces that the placeholder rows with these keys will be replaced.

        All leave the file when the first is replaced, so that the rest can be appended. Their order returns at the end.
        """
        self._due = self.rows.keys() & keys
        count = len(self._due)
        try:
            yield
        finally:
            has_begun, self._due = len(self._due) < count or self._held_back, set()
            if has_begun:
                self.write()

    def add(self, row: Row) -> None:
        replaces = (key := key_of(row)) in self.rows and key not in self._held_back
        self.rows[key] = row
        self._due.discard(key)
        self._held_back.discard(key)
        if replaces or not self._written:
            self.write()
            return
        with self._saving(), self.path.open("ab", buffering=0) as file:
            size, line = file.tell(), row_line(row, self._columns)
            try:
                while line:
                    line = line[file.write(line) :]
            except BaseException:
                file.truncate(size)
                raise

    def revise(self, rows: list[Row]) -> None:
        """The same keys, with other cells. The file is written only if some differ."""
        if rows != list(self.rows.values()):
            self.rows = {key_of(row): row for row in rows}
            self.write()

    def write(self) -> None:
        with self._saving():
            if self._found and not self._written:
                self._keep_original()
            drop_verdict(self.path)
            rows = (row for key, row in self.rows.items() if key not in self._due)
            replace_file(self.path, csv_lines(rows, self._columns))
        self._written, self._held_back = True, set(self._due)

    def _keep_original(self) -> None:
        """A file that was saved by something else may hold more than its rows, such as a title."""
        if not self.path.exists():
            return
        original = self.path.read_bytes()
        if original != b"".join(csv_lines(self._found, self._columns)):
            names = (self.path.with_name(f"{self.path.name}.orig{number or ''}") for number in itertools.count())
            replace_file(next(name for name in names if not name.exists()), [original])

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SaveError(
                f"cannot write {self.path}: {error.strerror}. Its rows so far are intact: make room, then add --resume."
            ) from None


def drop_verdict(results: Path) -> None:
    """Call it just before the rows change, so that a verdict never stands beside rows that it did not judge."""
    if (path := verdict_path_of(results)).is_file():
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise SaveError(f"cannot remove the old {path}: {error.strerror}. Choose another --out.") from None


def replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Replaces the file atomically."""
    target = path.resolve()
    draft = target.with_name(f".{target.name[:40]}.{os.getpid()}")  # cut, since the name may be at its limit
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def create_file(path: Path, content: bytes) -> None:
    """Writes a new file. It raises FileExistsError if there is one, and leaves no file behind if writing fails."""
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise


def save(path: Path, content: bytes) -> None:
    """Writes a file that is derived from rows, such as a report. Raises SaveError if that fails."""
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, [content])
    except OSError as error:
        raise SaveError(f"cannot write {path}: {error.strerror}. Make room, or choose another place.") from None


@contextlib.contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keep a second run from writing the same file, under any link to it.

    The lock is on the folder of the file's logs, which is never replaced.
    """
    try:
        log_folder_of(path).mkdir(parents=True, exist_ok=True)
        (folder := log_folder_of(Path(os.path.realpath(path)))).mkdir(exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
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
