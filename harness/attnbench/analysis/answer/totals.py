"""The totals of a weighted workload: where its time goes, which backends would serve it best, and the gain."""

from collections.abc import Callable
from dataclasses import dataclass

from attnbench.analysis.answer.costs import BackendCost, CaseCosts, best_single, calls_of, costs_of, program_time_ms
from attnbench.analysis.answer.dimensions import in_order, title_of, varying
from attnbench.analysis.answer.headline import WIDEST_TIE
from attnbench.analysis.answer.program_edits import about_masks, about_shapes, plain_pytorch
from attnbench.analysis.answer.sweeps import Sweep
from attnbench.grouping import grouped
from attnbench.integrations.known_backends import called_shares
from attnbench.operators.families import family_of
from attnbench.problem.properties import OPERATOR
from attnbench.results.columns import cell
from attnbench.results.wording import count_of, few, figure

_MOST_LINES = 8
_SMALL_SHARE = 0.1


@dataclass(frozen=True)
class WorkloadTotals:
    headline: str
    about: str  # what all the cases have in common
    columns: list[str]
    lines: list[list[str]]  # the costliest first
    sentences: list[str]
    code: list[str]  # plain PyTorch that gives the gain


def is_recorded(sweep: Sweep) -> bool:
    return any(contest.case["program_backend"] for contest in sweep.contests)


def is_weighted(sweep: Sweep) -> bool:
    return is_recorded(sweep) or any(
        calls_of(contest.case) > 1 or contest.case["distinct_shapes"] for contest in sweep.contests
    )


def totals_of(sweep: Sweep) -> WorkloadTotals:
    cases = sorted(costs_of(sweep.contests), key=lambda case: -(case.now_ms or _best_ms(case)))
    single = best_single(cases)
    table, left_off = _table(sweep, cases)
    sentences = [*left_off, *_advice(cases, single), *about_masks(cases), *about_shapes(cases)]
    sentences += [*_about_mixtures(cases), *_cautions(cases)]
    lines = [list(line) for line in zip(*table.values(), strict=True)]
    about = "; ".join(filter(None, [sweep.title, sweep.fixed]))
    return WorkloadTotals(_headline(sweep, cases), about, list(table), lines, sentences, plain_pytorch(cases))


def _best_ms(case: CaseCosts) -> float:
    """A case that no backend serves stays as it is."""
    return case.projected_ms(case.best) if case.best else case.now_ms or 0


def _now_ms(cases: list[CaseCosts]) -> float | None:
    """A case whose present time is unknown counts at its best time, and so promises no gain."""
    if all(case.now_ms is None for case in cases):
        return None
    return sum(_best_ms(case) if case.now_ms is None else case.now_ms for case in cases)


def _headline(sweep: Sweep, cases: list[CaseCosts]) -> str:
    calls = count_of(sum(calls_of(case.row) for case in cases), "call")
    now, program = _now_ms(cases), program_time_ms(cases)
    if now is None or not program:
        return f"Totals for {calls} of {count_of(len(cases), 'case')}."
    is_softmax = sweep.operator == OPERATOR.default
    left_out = program_time_ms(cases, "left_out_s") if is_softmax else 0
    now += left_out
    share = min(1, now / program)
    subject = "Attention" if is_softmax else f"Attention of the kind {sweep.operator}"
    text = f"{subject} is {_percent(share)} of the program's time: {_time(now)} of {_time(program)}"
    text += f", of which {_time(left_out)} is in calls that were left out." if left_out else f", in {calls}."
    if share < _SMALL_SHARE:
        text += " A faster backend can gain no more than that."
    if startup := program_time_ms(cases, "startup_s"):
        text += f" With the {_time(startup)} of start-up, it is {_percent(now / (program + startup))}."
    return text


def _table(sweep: Sweep, cases: list[CaseCosts]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the columns, and a sentence about the cases that have no line."""
    groups = list(grouped(cases, _line_key).values())
    groups.sort(key=lambda own: -sum(case.now_ms or _best_ms(case) for case in own))
    shown, rest = groups[:_MOST_LINES], [case for own in groups[_MOST_LINES:] for case in own]

    def summed(time_of: Callable[[CaseCosts], float | None]) -> list[str]:
        return [figure(sum(time_of(case) or 0 for case in own) or None) for own in shown]

    table = {
        "calls": [f"{sum(calls_of(case.row) for case in own):,}" for own in shown],
        "case": [_title(sweep, own) for own in shown],
        "where": [own[0].row["called_from"] or "" for own in shown],
        "now ms": summed(lambda case: case.now_ms),
        "best": [_best_name(own) for own in shown],
        "best ms": summed(lambda case: _best_ms(case) if case.best else None),
    }
    time = _time(sum(case.now_ms or _best_ms(case) for case in rest))
    left_off = [f"The table leaves out {count_of(len(rest), 'smaller case')}, with {time} in all."] if rest else []
    return {name: cells for name, cells in table.items() if any(cells)}, left_off


def _best_name(cases: list[CaseCosts]) -> str:
    """The program's own backend stays the best while it cannot be told from the cheapest."""
    if not (best := cases[0].best):
        return "no right backend"
    rival = next((case.ranked[0] for case in cases if case.ranked[0] is not case.best), None)
    return f"{best.label} (ties with {rival.label})" if rival else best.label


def _line_key(case: CaseCosts) -> object:
    """Cases that stand for a range of lengths share a line, if they have the same winner."""
    is_range = (case.row["distinct_shapes"] or 1) > 1 or cell(case.row, "requests")
    return (family_of(case.row), case.best and case.best.label) if is_range else case


def _title(sweep: Sweep, cases: list[CaseCosts]) -> str:
    shapes = [sweep.shapes[case.contest] for case in cases]
    merged = dict(shapes[0])
    for name in varying(shapes):
        values = sorted((cell(case.row, name) for case in cases), key=lambda value: in_order((value,)))
        merged[name] = f"{values[0]} to {values[-1]}" if isinstance(values[0], int) else None
    if mask := merged.get("mask") or (cell(cases[0].row, "mask") if "mask" in sweep.moving else None):
        is_of_lengths = mask.count(":") > 2 or "padding" in mask or "mask" in varying(shapes)
        merged["mask"] = mask.partition(":")[0] if is_of_lengths else mask
    if cell(cases[0].row, "requests") and len(cases) > 1:
        counts = sorted({case.row["batch"] for case in cases})
        span = f"{counts[0]} to " * (len(counts) > 1) + count_of(counts[-1], "request")
        merged["requests"] = f"{span} a step, {'decoding' if cases[0].row['seq'] == 1 else 'with prefill'}"
    return title_of(merged, sweep.moving)


def _advice(cases: list[CaseCosts], single: list[tuple[str, float]]) -> list[str]:
    if not any(case.ranked for case in cases):
        return ["No backend gave a right result in these cases."]
    best, now, program = sum(map(_best_ms, cases)), _now_ms(cases), program_time_ms(cases)

    def outcome(total: float) -> str:
        if now is None:
            return _time(total)
        text = f"{_time(total)} in place of {_time(now)}"
        if program > now:
            text += f", so the program would take {_time(program - now + total)}"
            text += f" ({program / (program - now + total):.2f}× its speed)"
        return text

    if all(case.best is case.current for case in cases if case.ranked):
        names = few(sorted({case.best.label for case in cases if case.best}))
        cheapest = sum(case.projected_ms(case.ranked[0]) if case.ranked else _best_ms(case) for case in cases)
        if best > WIDEST_TIE * cheapest:
            return [f"The noise is too high to tell whether any backend beats {names}. Run it on a quieter machine."]
        return [f"Keep {names}: no other backend is clearly faster, so there is no gain to project."]
    sentences = [f"With the best backend for each case, attention takes {outcome(best)}."]
    if not single:
        return [*sentences, "No single backend serves all the cases."]
    (label, total), others = single[0], [f"{name} {_time(time)}" for name, time in single[1:]]
    if total <= best * (1 + 1e-9):
        sentences = []
    sentences.append(f"The best single backend is {label}: attention takes {outcome(total)}.")
    return sentences + ([f"The next are: {few(others, 3)}."] if others else [])


def _about_mixtures(cases: list[CaseCosts]) -> list[str]:
    mixed = [case for case in cases if len(called_shares(case.program_backend)) > 1]
    return [
        f"One case runs in several ways ({case.program_backend}), and the gain needs all its calls on the best "
        "backend. The workload's file says where each is made."
        for case in mixed[:1]
    ]


def _cautions(cases: list[CaseCosts]) -> list[str]:
    costs: list[BackendCost] = [cost for case in cases for cost in case.ranked]
    cautions = []
    if compiling := grouped((cost for cost in costs if cost.compile_ms), lambda cost: cost.label):
        each = [f"{label} ({_time(max(cost.compile_ms for cost in own))})" for label, own in compiling.items()]
        cautions.append(f"The lengths keep changing, so the totals include compiling for each new one: {few(each)}.")
    if any(cost.is_host_bound for case in cases for cost in (case.best, case.current) if cost):
        cautions.append("A host-bound call is counted at its time in a loop, instead of its GPU time.")
    if any(case.called and case.row["program_ms"] is None for case in cases):
        cautions.append("Some calls could not be timed in the program. Their backend's measured time is used instead.")
    if absent := sorted({case.program_backend for case in cases if case.ranked and not case.called} - {""}):
        cautions.append(
            f"The program calls {few(absent)}, which has no right result in some cases. There the projection "
            "uses the other backends' measured times as they are."
        )
    if count := sum(calls_of(case.row) for case in cases if not case.ranked):
        cautions.append(
            f"No backend gave a right result for {count_of(count, 'call')}, so the totals change nothing there."
        )
    return cautions


def _time(ms: float) -> str:
    return f"{figure(ms / 1000)} s" if ms >= 1000 else f"{figure(ms)} ms"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
