"""One problem for a kernel: a value for each property of its operator."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from attnbench.problem import requests
from attnbench.problem.definitions import Property
from attnbench.problem.properties import LENGTHS

if TYPE_CHECKING:
    from attnbench.problem.operator import Operator


@dataclass(frozen=True, kw_only=True)
class Case:
    """What a plugin's `prepare` receives. The harness makes these, and plugins only read them.

    Every operator has the properties below. Its own subclass adds the others.
    """

    _operator: ClassVar[Operator[Any]]

    operator: str
    batch: int
    heads: int
    seq: int
    requests: str | None
    head_dim: int
    value_dim: int
    dtype: str
    phase: str
    scale: float
    precision: str
    memory_layout: str

    if TYPE_CHECKING:  # the operator's own properties

        def __getattr__(self, name: str) -> Any: ...

    @property
    def needs_gradients(self) -> bool:
        return self.phase != "fwd"

    @property
    def packed(self) -> bool:
        """Whether the requests' tokens lie end to end."""
        return bool(self.requests)

    @property
    def q_lens(self) -> tuple[int, ...]:
        """Each request's queries."""
        return requests.lengths(self.requests)[0] if self.requests else (self.seq,) * self.batch

    @functools.cached_property
    def id(self) -> str:
        named = essentials(self) | self._operator.identity(self)
        # The letter keeps spreadsheets and pandas from reading an id such as 1e50 as a number.
        return "c" + hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:12]


OwnCase = TypeVar("OwnCase", bound=Case)


def with_fields(listed: Iterable[Property]) -> Callable[[type[OwnCase]], type[OwnCase]]:
    """Gives a subclass of `Case` a field for each of these properties. Put it below `@dataclass`."""

    def decorate(cls: type[OwnCase]) -> type[OwnCase]:
        cls.__annotations__ = {one.name: "Any" for one in listed} | cls.__annotations__
        return cls

    return decorate


def operator_of(case: Case) -> Operator[Any]:
    return case._operator


def changed(case: OwnCase, **values: Any) -> OwnCase:
    """`dataclasses.replace`, also for the properties that a type checker does not see."""
    return replace(case, **values)


def flattened(case: OwnCase) -> OwnCase:
    """The case as its tensors have it: its requests make one long sequence."""
    return case._operator.flattened(case) if case.packed else case


def properties(case: Case) -> dict[str, Any]:
    """Every property as a JSON value. `build_case` is the inverse."""
    values = ((one, getattr(case, one.name)) for one in case._operator.properties)
    return {one.name: str(value) if one.type is str and value is not None else value for one, value in values}


def essentials(case: Case) -> dict[str, Any]:
    """The properties, without the optional ones that are at their defaults, and those that `requests` decides."""
    values = properties(case)
    return {
        one.name: values[one.name]
        for one in case._operator.properties
        if (one.always_in_id or values[one.name] != one.default_given(values))
        and not (case.requests and one.name in LENGTHS)
    }


def features_needed(case: Case) -> list[str]:
    """What a plugin must list in `FEATURES` to be given this case."""
    return case._operator.features_needed(case)
