"""The plan of a run: which backend variants meet which cases."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from attnbench.errors import InputError, located, unknown
from attnbench.plan.backends import Backend, all_backends, is_glob, select_backends
from attnbench.plan.request import Request
from attnbench.plan.scenario import Scenario
from attnbench.plan.tuning import called_variants, given_variants, tuned_variants
from attnbench.plan.variants import Variant, variants_of
from attnbench.plan.workload import Workload
from attnbench.problem.case import Case, features_needed
from attnbench.problem.properties import OPERATOR
from attnbench.results.columns import stored_name
from attnbench.results.wording import label
from attnbench.runtime.devices.base import Device

MOST_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class Contender:
    backend: Backend
    variant: Variant

    @property
    def key(self) -> tuple[str, str]:
        return stored_name(self.backend.name), self.variant.key

    def __str__(self) -> str:
        return label(*self.key)


@dataclass(frozen=True)
class Job:
    case: Case
    contender: Contender

    @property
    def backend(self) -> Backend:
        return self.contender.backend


@dataclass(frozen=True)
class Plan:
    cases: list[Case]
    contenders: list[Contender]  # the baseline first
    baseline: Contender | None
    digest: str  # of the cases of all shards
    operators: frozenset[str]  # of the cases of all shards

    @property
    def jobs(self) -> list[Job]:
        return self.jobs_of(self.cases)

    def jobs_of(self, cases: list[Case]) -> list[Job]:
        entrants = _entrants(self.contenders, self.operators)
        return [Job(case, contender) for case in cases for contender in entrants[case.operator]]

    @property
    def backends(self) -> list[Backend]:
        return list(dict.fromkeys(contender.backend for contender in self.contenders))

    def with_copies(self, copies: dict[Backend, Backend]) -> "Plan":
        """Each of these backends is joined by its copy, which gets the same variants."""
        added = [Contender(copies[one.backend], one.variant) for one in self.contenders if one.backend in copies]
        return replace(self, contenders=self.contenders + added)


def make_plan(scenario: Scenario, workload: Workload, request: Request, device: Device) -> Plan:
    cases = workload.cases
    operators = frozenset(case.operator for case in cases)
    with located(scenario.source):
        listed = _computing(scenario.backends, operators)
    backends = _computing(request.backends, operators) or listed or default_backends(device, cases, request.tolerance)
    given = given_variants(backends, dict(request.options or {}), scenario.presets)
    tuned = tuned_variants(backends, given) if request.tune else {}

    def contenders_of(backend: Backend) -> list[Contender]:
        variants = variants_of(backend, scenario.variants, scenario.presets, request.all_variants)
        return [Contender(backend, variant) for variant in variants]

    with located(scenario.source):
        others = all_backends() if scenario.variants else []
        known = {backend.name: backend for backend in (*others, *listed, *backends)}
        _validate_variants(scenario, known, [*listed, *backends] if listed else None)
        by_backend = {backend: contenders_of(backend) for backend in backends}
        baseline = _baseline(scenario.baseline, [*backends, *listed], contenders_of) if scenario.baseline else None
    by_key = {baseline.key: baseline} if baseline else {}
    for backend, usual in by_backend.items():
        chosen = [Contender(backend, variant) for variant in given.get(backend, ())] or usual
        chosen = chosen + [Contender(backend, variant) for variant in called_variants(backend, workload)]
        for contender in chosen + [Contender(backend, variant) for variant in tuned.get(backend, ())]:
            by_key.setdefault(contender.key, contender)
    if (rows := len(cases) * len(by_key)) > MOST_ROWS:
        raise InputError(f"that makes {rows:,} rows, and the limit is {MOST_ROWS:,}. Split it into several runs.")
    contenders, own = list(by_key.values()), request.shard.of(cases) if request.shard else cases
    return Plan(own, contenders, baseline, _digest(cases), operators)


def _computing(selectors: Sequence[str], operators: frozenset[str]) -> list[Backend]:
    """A glob passes over the backends of other operators, unless it matches no others."""
    named = {backend.name for backend in select_backends(one for one in selectors if not is_glob(one))}
    chosen = select_backends(selectors)
    return [one for one in chosen if one.name in named or any(map(one.computes, operators))] or chosen


def _entrants(contenders: list[Contender], operators: frozenset[str]) -> dict[str, list[Contender]]:
    """Pairs backends with the cases of their own operators.

    A backend or operator that would have no row gets `unsupported` rows.
    """
    able = {name: [one for one in contenders if one.backend.computes(name)] for name in operators}
    idle = set(contenders).difference(*able.values())
    return {name: [one for one in contenders if one in own or one in idle or not own] for name, own in able.items()}


def _digest(cases: list[Case]) -> str:
    """Hashes the cases' ids. Their order is ignored, since it does not change how they are sharded."""
    return "d" + hashlib.sha256(" ".join(sorted(case.id for case in cases)).encode()).hexdigest()[:12]


def default_backends(device: Device, cases: list[Case], tolerance: float | None = None) -> list[Backend]:
    needed = {feature for case in cases for feature in features_needed(case)} | ({"tolerance"} if tolerance else set())
    operators = {case.operator for case in cases} or {OPERATOR.default}
    here = (backend for backend in select_backends(["*"]) if backend.runs_on(device.kind))
    return [backend for backend in here if backend.joins(needed | operators) and any(map(backend.computes, operators))]


def _validate_variants(scenario: Scenario, known: dict[str, Backend], running: list[Backend] | None) -> None:
    """Validates every variant entry, including those that this run leaves out."""
    for grid in scenario.variants:
        if not (matching := [backend for backend in known.values() if backend.matches(grid.backend)]):
            raise InputError(f"{grid.place}: {unknown('backend', grid.backend, known)}")
        is_baseline = grid.backend == (scenario.baseline or "").partition(":")[0]
        if running and not is_baseline and not any(backend.matches(grid.backend) for backend in running):
            raise InputError(f"{grid.place}: {grid.backend} is not among the backends. Add it there.")
        grid.expand(matching[0], scenario.presets)


def _baseline(spelling: str, chosen: list[Backend], contenders_of: Callable[[Backend], list[Contender]]) -> Contender:
    name, _, variant = spelling.partition(":")
    with located("baseline"):
        backend, *others = [backend for backend in chosen if backend.name == name] or select_backends([name])
        if other := next((other for other in others if not other.found.is_same_file(backend.found)), None):
            raise InputError(f"{other.path} and {backend.path} would both be named {name}. Rename one.")
        if backend.name != name:
            raise InputError(f"{name!r} is not the name of one backend. List it under backends, and give its name.")
        choices = {contender.variant.name: contender for contender in contenders_of(backend)}
        if (variant or "default") not in choices:
            raise unknown(f"variant of {name} (write it as {name}:VARIANT)", variant or "default", choices)
    return choices[variant or "default"]
