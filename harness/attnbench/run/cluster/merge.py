"""Joining shards. Nothing is written unless the result could have come from one run."""

import contextlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.paths import log_folder_of
from attnbench.plan.shares import gpu_id_of, split_cases
from attnbench.problem.conditions import Conditions
from attnbench.results.cells import columns_of, csv_lines, to_cell
from attnbench.results.columns import COLUMNS, Row, as_row, key_of
from attnbench.results.destination import check_output
from attnbench.results.reader import read_rows
from attnbench.results.shard_columns import UNSHARDED, is_in_shard, is_leftover
from attnbench.results.store import claim, drop_verdict, replace_file
from attnbench.results.wording import case_title, count_of, row_label
from attnbench.run.cluster.agreement import (
    RowInFile,
    different_runs,
    require_same_hardware,
    require_same_plan,
    require_same_settings,
)

Shards = dict[int, list[RowInFile]]
_MOST_LISTED = 16


def merge(paths: list[Path], out: Path, partial: bool, overwrite: bool, warn: Callable[[str], None]) -> list[Row]:
    check_output(out, resume=False, overwrite=True)
    if os.path.exists(out) and not overwrite:  # noqa: PTH110 (Path.exists raises where it may not look)
        raise InputError(f"{out} exists. Add --overwrite to replace it, or choose another --out.")
    found = [RowInFile(row, path) for path in paths for row in read_rows(path)]
    if not found:
        raise InputError("these files have no rows. Finish their runs with --resume, then merge.")
    require_same_plan([entry for entry in found if is_in_shard(entry.row)])
    # A case's new shard replaces all of its leftover rows, because the rows of a case must come from one GPU.
    current_cases = {entry.row["case_id"] for entry in found if not is_leftover(entry.row)}
    current = [entry for entry in found if not (is_leftover(entry.row) and entry.row["case_id"] in current_cases)]
    require_same_settings(current)
    require_same_hardware(current)
    entries = list(map(_one_of, grouped(current, lambda entry: key_of(entry.row)).values()))
    sharded = [entry for entry in entries if is_in_shard(entry.row)]
    shards = grouped(sharded, lambda entry: entry.row["shard"] or 0)
    _require_same_backends(shards)
    _require_whole_cases(entries)
    if sharded and (gaps := _gaps(shards, sharded[0].row["shards"] or 0)):
        if not partial:
            raise InputError(f"{gaps}. Run or --resume them, or add --partial to merge what there is.")
        warn(f"{gaps}; --resume the merged file, without --shard, to fill it")
    if replaced := len(found) - len(current):
        warn(f"left out {count_of(replaced, 'row')} of cases that have moved to another shard, and were measured there")
    rows = sorted((entry.row for entry in entries), key=lambda row: row["shard"] or 0)
    _write(out, rows)
    return rows


def _one_of(copies: list[RowInFile]) -> RowInFile:
    """Copies of a row may differ only in a user's notes, and in the shard columns if one file was resumed since.

    The copy with the latest plan is kept: that of a whole run, or else that of the shard with the most rows.
    """
    kept, *others = sorted(copies, key=lambda entry: (bool(entry.row["shard"]), -(entry.row["shard_rows"] or 0)))
    for other in others:
        for column, value in other.row.items():
            ours, theirs = to_cell(column, kept.row.get(column)), to_cell(column, value)
            if column not in COLUMNS and not (ours and theirs):
                kept.row.update(as_row({column: kept.row.get(column) or value}))
            elif ours != theirs and column not in UNSHARDED:
                raise InputError(
                    f"{kept.path} and {other.path} have conflicting rows for {row_label(other.row)} on case "
                    f"{other.row['case_id']} ({case_title(other.row)}): {column} is {ours or 'empty'} and "
                    f"{theirs or 'empty'}. Leave out one file, or delete one row."
                )
    return kept


def _require_same_backends(shards: Shards) -> None:
    """A complete shard shows all that its run measures on its operators, so no other may have more."""
    measured = {
        number: {(one.row["operator"], row_label(one.row), str(Conditions.of(one.row))) for one in own}
        for number, own in shards.items()
    }
    everything = set().union(*measured.values())
    for number, own in shards.items():
        operators = {entry.row["operator"] for entry in own}
        lacking = {one for one in everything - measured[number] if one[0] in operators}
        if lacking and len(own) >= _planned(own):
            _, contender, conditions = min(lacking)
            other = next(shards[n][0].path for n in shards if min(lacking) in measured[n])
            raise different_runs(f"the backend {contender} ({conditions}) is in {other}, not in {own[0].path}")


def _require_whole_cases(entries: list[RowInFile]) -> None:
    paths = {key_of(entry.row): entry.path for entry in entries}
    for rows in split_cases(entry.row for entry in entries):
        places = {gpu_id_of(row): f"{row_label(row)} on {gpu_id_of(row)} in {paths[key_of(row)]}" for row in rows}
        raise InputError(
            f"case {rows[0]['case_id']} ({case_title(rows[0])}) is split over GPUs: {', '.join(places.values())}. "
            "Its backends must share one GPU: --resume its file with all of them."
        )


def _planned(shard: list[RowInFile]) -> int:
    return max(entry.row["shard_rows"] or 0 for entry in shard)


def _gaps(shards: Shards, count: int) -> str:
    gaps = [
        f"shard {number}/{count} is incomplete, with {len(own)} of {_planned(own)} rows in {own[0].path}"
        for number, own in sorted(shards.items())
        if len(own) < _planned(own)
    ]
    missing = (f"{number}/{count}" for number in range(1, count + 1) if number not in shards)
    if listed := ", ".join(itertools.islice(missing, _MOST_LISTED)):
        more = count - len(shards) - _MOST_LISTED
        gaps.insert(0, f"missing shard {listed}" + f" and {more:,} more" * (more > 0))
    return "; ".join(gaps)


def _write(out: Path, rows: list[Row]) -> None:
    logs = log_folder_of(Path(os.path.realpath(out)))
    try:
        with claim(out) if logs.is_dir() else contextlib.nullcontext():  # a run may be writing it
            out.parent.mkdir(parents=True, exist_ok=True)
            drop_verdict(out)
            replace_file(out, csv_lines(rows, columns_of(rows)))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None
