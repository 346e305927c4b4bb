"""Judging a run of `compare --against`, in which each plugin ran beside its earlier self."""

import json

from attnbench.analysis.investigation.changes import REGRESSIONS, Change, match_runs
from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.plan.against import Predecessor
from attnbench.results.columns import Row, stored_name
from attnbench.results.standing import NOT_RUN, completed, is_timed
from attnbench.runtime.status import PASSED, Status

# An extension may be loaded only on the first call.
_LOADING_ERRORS = ("OSError", "FileNotFoundError", "ImportError", "ModuleNotFoundError")


def current_rows(rows: list[Row], predecessors: list[Predecessor]) -> list[Row]:
    earlier = {stored_name(one.earlier.name) for one in predecessors if one.earlier}
    return [row for row in rows if row["backend"] not in earlier]


def changes_since(rows: list[Row], predecessors: list[Predecessor], threshold: float, is_part: bool) -> list[Change]:
    """Raises InputError if nothing has regressed but a plugin could not be compared, since that is no pass.

    A part of a sharded run may rightly have no case that the plugins support.
    """
    changes, obstacles, by_name = [], [], grouped(rows, lambda row: row["backend"])
    for one in predecessors:
        same = Row(backend=stored_name(one.current.name), environment=one.current.environment.as_json)
        new = by_name.get(same["backend"], [])
        old = by_name.get(stored_name(one.earlier.name), []) if one.earlier else []
        if one.is_added:  # the revision had no such rows, so each failure is a new one
            old = list(filter(is_timed, old))
        # A plugin may import its extension only after it has declined other cases, so each case is asked.
        loaded = {row["case_id"] for row in new if has_loaded(row)}
        obstacles += [
            f"{row['backend']} does not load, so nothing was compared with it: {row['reason']}. "
            f"If it needs a build, build it in {one.export}, which is kept."
            for row in old
            if row["case_id"] in loaded and not has_loaded(row)
        ]
        if old and all(lacking := [_unknown_options(one, row) for row in old]):
            name, option = old[0]["backend"], lacking[0][0]
            obstacles.append(f"{name} has no option {option}, so nothing was compared with it. Remove that option.")
        if not any(map(is_timed, old)):
            obstacles += [_not_compared(row) for row in old if row["status"] == Status.ERROR]
        if all(row["status"] in NOT_RUN for row in new):
            obstacles += [_not_compared(row) for row in new if row["status"] == Status.UNAVAILABLE]
        changes += match_runs([completed(row | same) for row in old], list(map(completed, new)), threshold, False)
    if any(change.verdict in REGRESSIONS for change in changes):
        return changes
    if obstacles:
        raise InputError(obstacles[0])
    if changes and not is_part and all(change.row["status"] in NOT_RUN for change in changes):
        raise InputError(_not_compared(changes[0].row))
    return changes


def _not_compared(row: Row) -> str:
    return f"nothing was compared with {row['backend']}, whose status is {row['status']}: {row['reason']}"


def _unknown_options(one: Predecessor, row: Row) -> list[str]:
    known = one.earlier.source.options if one.earlier else None
    return [] if known is None else [name for name in json.loads(row["options"] or "{}") if name not in known]


def has_loaded(row: Row) -> bool:
    """Whether the plugin could be imported, as far as the row tells."""
    if row["status"] in (*PASSED, Status.UNSUPPORTED):
        return True
    lacks_a_file = row["status"] == Status.UNAVAILABLE or (row["reason"] or "").startswith(_LOADING_ERRORS)
    return bool(row["framework"]) and not lacks_a_file
