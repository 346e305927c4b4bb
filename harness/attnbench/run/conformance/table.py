"""The suite's outcome as a table: a topic in each row, a backend in each column."""

from collections.abc import Iterator

from attnbench.errors import Limit
from attnbench.results.columns import Row
from attnbench.run.conformance.invariance import IN_A_BATCH, IN_A_GRAPH, BitComparison
from attnbench.runtime.status import Status

LEGEND = (
    "ok: all cases pass. fwd: inference passes, and gradients are unsupported. some: the rest are unsupported. "
    "-: unsupported. The limit is the library's, unless (build) or (plugin) follows.\n"
    "The last rows never fail a backend. repeatable: two calls give the same bits. "
    "batch invariant: a request has the same bits alone and in a batch. In these, fwd means that only inference does. "
    "ignores hidden NaN: NaN in keys and values that no query sees leaves the result right."
)

Outcomes = dict[str, dict[str, list[Row | None]]]  # by backend, then by topic. None for a case that was not reached.
Invariance = dict[str, list[BitComparison]]  # by backend


def has_failed(row: Row) -> bool:
    # A plugin that loaded, and then missed a module on some path, has a bug there.
    return row["status"] in (Status.WRONG, Status.ERROR, Status.CRASHED, Status.TIMEOUT) or (
        row["status"] == Status.UNAVAILABLE and bool(row["framework"])
    )


def rows_of(by_topic: dict[str, list[Row | None]]) -> list[Row]:
    return [row | {"topic": topic} for topic, own in by_topic.items() for row in own if row]


def tables(outcomes: Outcomes, invariance: Invariance, width: int) -> Iterator[list[list[str]]]:
    """As many as it takes to fit the width. The first row of each is its header."""
    topics = list(dict.fromkeys(topic for by_topic in outcomes.values() for topic in by_topic))
    asked = {found.question for own in invariance.values() for found in own}
    questions = [question for question in (IN_A_BATCH, IN_A_GRAPH) if question in asked]
    labels = ["", *topics, "repeatable", *questions, "ignores hidden NaN"]
    columns = []
    for backend, by_topic in outcomes.items():
        passed = [row for row in rows_of(by_topic) if row["status"] == Status.OK]
        bits = [[(row["phase"], bool(row["repeatable"])) for row in passed]]
        bits += [
            [(found.case.phase, found.is_the_same) for found in invariance.get(backend, []) if found.question == one]
            for one in questions
        ]
        cells = (_cell(by_topic.get(topic, [])) for topic in topics)
        columns.append([backend, *cells, *map(_same_bits, bits), _ignores_hidden_nan(passed)])
    for group in _fitting(columns, width - max(map(len, labels))):
        yield [list(row) for row in zip(labels, *group, strict=True)]


def _cell(planned: list[Row | None]) -> str:
    rows = [row for row in planned if row]
    if len(rows) < len(planned):
        return f"{_cell([*rows])} (partial)" if rows else "not run"
    if failing := [row["status"] for row in rows if has_failed(row)]:
        return max(failing).upper()  # "wrong" before the rest
    reasons = [row["reason"] or "" for row in rows if row["status"] == Status.UNSUPPORTED]
    limits = [limit for limit in (Limit.BUILD, Limit.PLUGIN) if any(reason.startswith(limit) for reason in reasons)]
    return " ".join([_support(rows), *(f"({limit.name.lower()})" for limit in limits)])


def _support(rows: list[Row]) -> str:
    statuses = {row["status"] for row in rows}
    if Status.OK not in statuses:
        return min(statuses - {Status.UNSUPPORTED}, default="-" if rows else "")
    if statuses == {Status.OK}:
        return "ok"
    return "fwd" if all((row["status"] == Status.OK) == (row["phase"] == "fwd") for row in rows) else "some"


def _ignores_hidden_nan(passed: list[Row]) -> str:
    probes = {row["ignores_hidden_nan"] for row in passed} - {None}
    return "some" if len(probes) == 2 else "yes" if True in probes else "no" if probes else ""


def _same_bits(answers: list[tuple[str, bool]]) -> str:
    """Each answer has a phase, and whether the bits were the same."""
    varying = {phase for phase, is_the_same in answers if not is_the_same}
    if not varying:
        return "yes" if answers else ""
    return "fwd" if ("fwd", True) in answers and "fwd" not in varying else "no"


def _fitting(columns: list[list[str]], width: int) -> list[list[list[str]]]:
    groups: list[list[list[str]]] = []
    for column in columns:
        if not groups or sum(max(map(len, other)) + 2 for other in (*groups[-1], column)) > width:
            groups.append([])
        groups[-1].append(column)
    return groups
