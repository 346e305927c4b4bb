"""The verdict of a scenario's gates on a run's rows."""

import math
from dataclasses import asdict
from typing import Any

from attnbench.grouping import grouped
from attnbench.plan.gates import Gate
from attnbench.results.columns import Row, cell
from attnbench.results.wording import case_title, row_label
from attnbench.runtime.status import PASSED


def verdict(gates: list[Gate], rows: list[Row], baseline: str) -> dict[str, Any]:
    """It passes if every candidate backend has a variant that is right on all cases and meets all gates."""
    baselines = {row["case_id"]: row for row in rows if row_label(row) == baseline}
    candidates = grouped(
        (row for row in rows if row_label(row) != baseline), lambda row: (row["backend"], row["variant"])
    )
    backends: dict[str, dict[str, Any]] = {}
    for (backend, variant), own in candidates.items():
        results = [_result(gate, own, baselines) for gate in gates]
        not_ok = [{"case": case_title(row), "status": row["status"]} for row in own if row["status"] not in PASSED]
        passed = not not_ok and len(own) == len(baselines) and all(result["passed"] for result in results)
        entry = backends.setdefault(backend, {"passed": False, "variants": {}})
        entry["variants"][variant] = {"passed": passed, "not_ok": not_ok, "gates": results}
        entry["passed"] |= passed
    passed = bool(backends) and all(entry["passed"] for entry in backends.values())
    notes = _notes(gates, rows) if backends else ["only the baseline ran. Add a candidate with --backend."]
    return {"schema": 1, "passed": passed, "baseline": baseline, "backends": backends, "notes": notes}


def _result(gate: Gate, rows: list[Row], baselines: dict[str, Row]) -> dict[str, Any]:
    values = {row["case_id"]: _value(gate, row, baselines.get(row["case_id"])) for row in rows if gate.applies_to(row)}
    values = {case: value if value is not None and math.isfinite(value) else None for case, value in values.items()}
    present = [value for value in values.values() if value is not None]
    complete = bool(values) and len(present) == len(values)  # a gate that met no case has not been passed
    worst = (min if gate.rule == "min_speedup" else max)(present) if complete else None
    return {"gate": str(gate), **asdict(gate), "passed": gate.accepts(worst), "worst": worst, "values": values}


def _value(gate: Gate, row: Row, baseline: Row | None) -> float | None:
    """Returns the figure that the gate limits, or None if it is missing or the two rows are not comparable."""
    own = cell(row, gate.metric) if row["status"] in PASSED else None
    if own is None or not baseline or baseline["status"] not in PASSED:
        return None
    if gate.rule == "max":
        return own
    theirs = cell(baseline, gate.metric)
    if not own or not theirs or (gate.metric == "time_ms" and row["timer"] != baseline["timer"]):
        return None
    return own / theirs if gate.rule == "max_ratio" else theirs / own


def _notes(gates: list[Gate], rows: list[Row]) -> list[str]:
    step = max((row["output_step"] or 0.0 for row in rows), default=0.0)
    return [
        f"the limit of {gate.limit:g} on output_diff is below one rounding step of the largest output ({step:g}), "
        "so two right kernels can fail it."
        for gate in gates
        if (gate.metric, gate.rule) == ("output_diff", "max") and gate.limit < step
    ]
