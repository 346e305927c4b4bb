"""The backends that clearly beat SDPA in each case of some results, for `apply`."""

import math

from attnbench.analysis.answer.costs import BackendCost, CaseCosts, calls_of, costs_of
from attnbench.analysis.answer.summary import Summary
from attnbench.integrations.known_backends import OF_SDPA, SDPA, SDPA_KERNELS, called_shares
from attnbench.integrations.routes import Route, RouteBackend
from attnbench.operators.registry import PROPERTIES, build_case, operator_in
from attnbench.problem.properties import OPERATOR
from attnbench.results.columns import Row, cell
from attnbench.results.wording import row_label
from attnbench.runtime.status import Status

_PREPARING_MS = 1  # what `apply` spends on each new length
_ROUTING_MS = 0.15  # what it spends on each pass, forward or backward, that it reroutes


def routes_of(summary: Summary) -> list[Route]:
    sweeps = [sweep for sweep in summary.sweeps if sweep.setup.conditions.launch == "eager"]
    return [_route(case) for sweep in sweeps for case in costs_of(sweep.contests) if _may_be_of_sdpa(case.row)]


def _may_be_of_sdpa(row: Row) -> bool:
    is_dense = not any(cell(row, name) for name in ("requests", "page_size", "inputs"))
    has_named_mask = not (cell(row, "mask") or "custom").startswith("custom") and not row.get("score_mod")
    is_softmax = operator_in(row).name == OPERATOR.default
    return is_softmax and is_dense and has_named_mask and bool(_called(row))


def _called(row: Row) -> dict[str, float]:
    """The backends that stand for the program's calls of SDPA, each with its share of the case's calls."""
    return {label: share for label, share in called_shares(row["program_backend"] or SDPA).items() if label in OF_SDPA}


def _route(case: CaseCosts) -> Route:
    row, called = case.row, _called(case.row)
    # A winner gets all of the case's calls, so it must beat their mean, however the program makes each.
    shares = {cost: called[cost.label] for cost in case.all if cost.label in called}
    baseline = max(shares, key=lambda cost: cost.total_ms, default=None)
    now_ms = sum(share * cost.total_ms for cost, share in shares.items()) / (sum(shares.values()) or 1)
    routing_ms = _ROUTING_MS * (1 if row["phase"] == "fwd" else 2)
    shapes, winners = row["distinct_shapes"] or 1, []
    # Inside a program that pins a kernel, SDPA cannot choose another.
    for cost in (cost for cost in case.ranked if called.keys().isdisjoint(SDPA_KERNELS) or cost.row["backend"] != SDPA):
        saved_ms = math.inf
        if baseline:
            saved_ms = (now_ms - cost.total_ms - _PREPARING_MS * (shapes - 1)) / calls_of(row) - routing_ms
        if _runs_here(cost) and (not baseline or (cost.clearly_beats(baseline) and saved_ms > 0)):
            backend = RouteBackend(cost.label, cost.row["plugin"] or cost.row["backend"], cost.row["options"])
            winners.append((backend, saved_ms))
    is_sdpa_wrong = any(row_label(one) in called and one["status"] == Status.WRONG for one in case.contest.failed)
    made = build_case({name: value for name in PROPERTIES if (value := cell(row, name)) is not None})
    device_kind = (row["device_id"] or "").partition(":")[0]
    return Route(device_kind, made, tuple(winners), bool(baseline) or is_sdpa_wrong, shapes > 1)


def _runs_here(cost: BackendCost) -> bool:
    """A backend with a label was measured in another environment, or at another revision."""
    return cost.row["framework"] == "torch" and "@" not in cost.row["backend"]
