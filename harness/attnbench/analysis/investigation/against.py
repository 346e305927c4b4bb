"""Judging a run of `compare --against`, in which each plugin ran beside its earlier self."""

from attnbench.analysis.investigation.changes import REGRESSIONS, Change, match_runs
from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.plan.against import Predecessor
from attnbench.results.columns import Row, stored_name
from attnbench.results.standing import NOT_RUN, completed, is_timed
from attnbench.runtime.status import PASSED, Status


def current_rows(rows: list[Row], predecessors: list[Predecessor]) -> list[Row]:
    earlier = {stored_name(one.earlier.name) for one in predecessors if one.earlier}
    return [row for row in rows if row["backend"] not in earlier]


def changes_since(rows: list[Row], predecessors: list[Predecessor], threshold: float) -> list[Change]:
    """Raises InputError if nothing has regressed but a plugin could not be compared, since that is no pass."""
    changes, obstacles, by_name = [], [], grouped(rows, lambda row: row["backend"])
    for one in predecessors:
        new = by_name[stored_name(one.current.name)]
        old = by_name[stored_name(one.earlier.name)] if one.earlier else []
        if one.is_added:  # the revision had no such rows, so each failure is a new one
            old = list(filter(is_timed, old))
        elif any(map(has_loaded, new)) and not any(map(has_loaded, old)):
            obstacles.append(
                f"{old[0]['backend']} does not load, so nothing was compared with it: {old[0]['reason']}. "
                f"If it needs a build, build it in {one.export}, which is kept."
            )
        same = Row(backend=new[0]["backend"], environment=new[0]["environment"])
        changes += match_runs([completed(row | same) for row in old], list(map(completed, new)), threshold, False)
    if any(change.verdict in REGRESSIONS for change in changes):
        return changes
    if obstacles:
        raise InputError(obstacles[0])
    if all(change.row["status"] in NOT_RUN for change in changes):
        first = changes[0].row
        raise InputError(f"nothing was compared, because {first['backend']} is {first['status']}: {first['reason']}")
    return changes


def has_loaded(row: Row) -> bool:
    """Whether the plugin could be imported, as far as the row tells."""
    return row["status"] in (*PASSED, Status.UNSUPPORTED) or (
        bool(row["framework"]) and row["status"] != Status.UNAVAILABLE
    )
