"""The files that jobs write: filled from the run's file before submitting, and emptied into it afterwards."""

import contextlib
from pathlib import Path

from attnbench.errors import InputError
from attnbench.plan.shares import Shard
from attnbench.results.columns import Row, key_of
from attnbench.results.reader import read_rows
from attnbench.results.store import Store
from attnbench.run.cluster.agreement import RowInFile, require_same_settings


class ShardFile:
    def __init__(self, folder: Path, shard: Shard, rows: list[Row]) -> None:
        self.shard = shard
        self.path = folder.absolute() / f"shard-{shard.number}-of-{shard.count}.csv"
        self._store = Store(self.path, rows)
        self._size_and_time = (0, 0)

    def __len__(self) -> int:
        return len(self._store.rows)

    def write(self) -> None:
        self._store.write()

    def news(self) -> list[Row]:
        """The rows that its job has saved since the last call."""
        with contextlib.suppress(OSError, InputError), self.path.open("rb"):  # opening revalidates a network cache
            status = self.path.stat()
            if (now := (status.st_size, status.st_mtime_ns)) != self._size_and_time:
                known, rows = self._store.rows, read_rows(self.path)
                new = [row for row in rows if known.get(key_of(row), {}).get("started_at") != row["started_at"]]
                known |= {key_of(row): row for row in new}
                self._size_and_time = now
                return new
        return []


def shard_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("shard-*-of-*.csv"))


def gather(folder: Path, store: Store) -> None:
    """Move the shards' rows into the store. Where they do not fit together, every file stays as it is."""
    paths = shard_paths(folder)
    entries = {key: RowInFile(row, store.path) for key, row in store.rows.items()}
    found = [RowInFile(row, path) for path in paths for row in read_rows(path)]
    for entry in found:
        earlier = entries.get(key_of(entry.row))
        if not earlier or (earlier.row["started_at"] or "") <= (entry.row["started_at"] or ""):
            entries[key_of(entry.row)] = entry
    if found:
        require_same_settings(entries.values())
        store.rows = {key: entry.row for key, entry in entries.items()}
        store.write()
    for path in paths:
        path.unlink()
