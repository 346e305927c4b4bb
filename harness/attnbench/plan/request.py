"""What the user asked for, from the command line or from Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from attnbench.plan.options import OPTIONS, EnvironmentOptions, MeasurementOptions
from attnbench.plan.shares import Shard
from attnbench.plan.sources import CaseSource


@dataclass(frozen=True, kw_only=True)
class Request(MeasurementOptions):
    source: CaseSource = field(default_factory=CaseSource)
    backends: Sequence[str] = ()
    environment_options: EnvironmentOptions = field(default_factory=EnvironmentOptions)
    shard: Shard | None = None
    against: str | None = None  # a git revision


def make_request(**given: Any) -> Request:
    """Takes options by their keywords, and any other field of a request or its source by name."""
    values = {OPTIONS[name].name if name in OPTIONS else name: value for name, value in given.items()}

    def take(group: type) -> Any:
        return group(**{one.name: values.pop(one.name) for one in fields(group) if one.name in values})

    return Request(source=take(CaseSource), environment_options=take(EnvironmentOptions), **values)
