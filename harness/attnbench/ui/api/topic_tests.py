"""The conformance suite as pytest tests, one for each topic."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest

from attnbench.analysis.repro.command import rerun_command
from attnbench.errors import InputError, unknown
from attnbench.plan.request import Request
from attnbench.results.columns import Row
from attnbench.results.wording import case_title
from attnbench.run.conformance.examination import Examination
from attnbench.run.conformance.table import Outcomes, has_failed
from attnbench.runtime.status import Status
from attnbench.ui.terminal.progress import Display


def topic_test(wanted: Request, xfail: Mapping[str, str]) -> Callable[..., None]:
    """Returns one parametrised test. Its instances share a single run, of the topics that pytest has selected."""
    planned = Examination(wanted)
    if len(planned.outcomes) != 1:
        raise InputError("check_tests takes one backend. Call it once for each.")
    topics = planned.topic_names
    for topic in xfail.keys() - set(topics):
        raise unknown("topic", topic, topics)

    runs: list[tuple[Outcomes, Path]] = []

    def run_once(selected: list[str], temporary: Any) -> tuple[Outcomes, Path]:
        if not runs:
            examination, logs = Examination(wanted, topics=selected), temporary.mktemp("attnbench")
            examination.run(logs, Display(log_rows=False), shrink=False)
            runs.append((examination.outcomes, logs))
        return runs[0]

    def marks(topic: str) -> list[Any]:
        return [pytest.mark.xfail(reason=xfail[topic], raises=AssertionError, strict=True)] if topic in xfail else []

    @pytest.mark.parametrize("topic", [pytest.param(topic, marks=marks(topic)) for topic in topics])
    def test(topic: str, request: Any, tmp_path_factory: Any) -> None:
        __tracebackhide__ = True
        own = (item for item in request.session.items if getattr(item, "function", None) is test)
        found, logs = run_once(selected := [item.callspec.params["topic"] for item in own], tmp_path_factory)
        (by_topic,) = found.values()
        _require_no_failure(rows := [row for row in by_topic.get(topic, []) if row], logs)
        if _has_passed(rows):
            return
        why = f"{rows[0]['status']}: {rows[0]['reason']}" if rows else "the backend has no case in this topic"
        if planned.suits_the_device:
            if topic in xfail:
                pytest.fail(f"This topic is in xfail, but no case of it ran. {why}")
            if len(selected) == len(topics) and not any(map(_has_passed, by_topic.values())):
                pytest.fail(f"The backend passed no case of any topic. {why}")
        pytest.skip(why)

    return test


def _has_passed(rows: Iterable[Row | None]) -> bool:
    return any(row and row["status"] == Status.OK for row in rows)


def _require_no_failure(rows: list[Row], logs: Path) -> None:
    __tracebackhide__ = True
    if failed := [row for row in rows if has_failed(row) or row["status"] == Status.UNAVAILABLE]:
        first = failed[0]
        raise AssertionError(
            f"{len(failed)} of {len(rows)} cases failed.\n{first['status']} on {case_title(first)}: {first['reason']}\n"
            f"Run it again: {rerun_command(first)}\nLogs: {logs}"
        )
