"""A verdict of the gates in words, for the terminal, the page and the Markdown."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench.errors import InputError
from attnbench.paths import verdict_path_of
from attnbench.results.wording import label


@dataclass(frozen=True)
class GateReport:
    passed: bool
    headline: str
    lines: list[str]  # each backend's outcome, followed by what it failed, indented


def gate_report(verdict: dict[str, Any], file: str = "") -> GateReport:
    """`verdict` is what `gates.verdict` returns, and `file` names the results that it judged."""
    lines = []
    for backend, entry in verdict["backends"].items():
        name, nearest = min(entry["variants"].items(), key=lambda item: _shortfall(item[1]))
        which = f" ({'with' if entry['passed'] else 'nearest'}: {name})" if len(entry["variants"]) > 1 else ""
        lines.append(f"{backend if which else label(backend, name)}: {'pass' if entry['passed'] else 'fail'}{which}")
        lines += [f"    {failure['status']} on {failure['case']}" for failure in nearest["not_ok"]]
        for result in nearest["gates"]:
            if not result["passed"]:
                worst = "a figure is missing" if result["worst"] is None else f"worst is {result['worst']:.4g}"
                lines.append(f"    {result['gate']}: {worst}")
    lines += [f"Note: {note}" for note in verdict["notes"]]
    title = f"Gates of {file}" if file else "Gates"
    outcome = "PASS" if verdict["passed"] else "FAIL"
    return GateReport(bool(verdict["passed"]), f"{title} against {verdict['baseline']}: {outcome}", lines)


def stored_gate_report(results: Path) -> GateReport | None:
    """Reads the verdict that `compare` wrote beside a result file, if there is one."""
    if not (path := verdict_path_of(results)).is_file():
        return None
    try:
        return gate_report(json.loads(path.read_bytes()), results.name)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path} cannot be read as a verdict of gates. Delete it, or run `compare --resume` to write it again."
        ) from None


def _shortfall(variant: dict[str, Any]) -> tuple[bool, int, int, float]:
    speedups = [gate["worst"] or 0.0 for gate in variant["gates"] if gate["rule"] == "min_speedup"]
    failed = sum(not gate["passed"] for gate in variant["gates"])
    return not variant["passed"], len(variant["not_ok"]), failed, -min(speedups, default=0.0)
