"""What is checked."""

import contextlib
import functools
import itertools

from attnbench.errors import InputError
from attnbench.operators.grid import expand, overridden
from attnbench.operators.registry import OPERATORS
from attnbench.plan.backends import Backend
from attnbench.plan.input_files import with_input_files
from attnbench.problem.case import Case
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import LENGTHS, OPERATOR
from attnbench.runtime.devices.base import Device


def narrowed_suites(backend: Backend, options: Grid) -> dict[str, Grid]:
    """The operators on which a backend is checked, each with the values that narrow its suite.

    They are those of `--operator`, or else those in its OPERATORS that have the properties in the options.
    """
    given = {name: values for name, values in options.items() if name != "operator"}
    own = [name for name in OPERATORS if backend.computes(name)] or [OPERATOR.default]
    fitting = [name for name in own if given.keys() <= {one.name for one in OPERATORS[name].properties}]
    sees_its_case = backend.source.defines("prepare") or any(given.get("inputs", ()))
    return {
        name: ({} if sees_its_case else OPERATORS[name].conformance().without_prepare) | given
        for name in options.get("operator") or fitting or own
    }


def topic_name(operator: str, topic: str) -> str:
    return topic if operator == OPERATOR.default else f"{operator}: {topic}"


def suite(overrides: Grid, device: Device, operator: str = OPERATOR.default) -> dict[str, list[Case]]:
    """The cases of each topic."""
    rules = OPERATORS[operator].conformance()
    base = rules.base | {"operator": [operator]}
    if any(overrides.get("inputs", ())):  # a file fixes what the topics would vary
        grids = with_input_files({"operator": [operator], "phase": base["phase"]} | overrides)
        return {grid["inputs"][0] or "basic": expand([grid], device.default_dtype) for grid in grids}
    topics: dict[str, list[Case]] = {}
    for topic in rules.topics():
        about = {name: [v for v in values if v in overrides.get(name, values)] for name, values in topic.about.items()}
        if topic.gpu_only and device.kind == "cpu":
            continue
        grid = functools.reduce(overridden, (topic.setting, overrides, about), base)
        grid |= {name: overrides[name] for name in LENGTHS if name in overrides.keys() - grid}  # to be refused
        title = topic_name(operator, topic.name)
        if not topic.about:
            topics[title] = expand([grid], device.default_dtype)  # what is wrong here is the user's input
            continue
        for values in itertools.product(*grid.values()):
            with contextlib.suppress(InputError):  # as when --heads 3 meets two key/value heads
                point = {name: [value] for name, value in zip(grid, values, strict=True)}
                cases = expand([point], device.default_dtype)
                topics.setdefault(title, []).extend(cases)
    return topics
