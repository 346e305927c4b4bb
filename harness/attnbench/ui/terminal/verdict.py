"""The verdict of the gates, for the terminal."""

from typing import Any

from rich.console import Console


def print_verdict(out: Console, found: dict[str, Any]) -> None:
    out.print(f"\nGates against {found['baseline']}: {'PASS' if found['passed'] else 'FAIL'}", style="bold")
    for backend, entry in found["backends"].items():
        name, nearest = min(entry["variants"].items(), key=lambda item: _shortfall(item[1]))
        which = f" ({'with' if entry['passed'] else 'nearest'}: {name})" if len(entry["variants"]) > 1 else ""
        out.print(f"  {backend}: {'pass' if entry['passed'] else 'fail'}{which}")
        for failure in nearest["not_ok"]:
            out.print(f"      {failure['status']} on {failure['case']}")
        for result in nearest["gates"]:
            if not result["passed"]:
                worst = "a figure is missing" if result["worst"] is None else f"worst is {result['worst']:.4g}"
                out.print(f"      {result['gate']}: {worst}")
    for note in found["notes"]:
        out.print(f"  Note: {note}")


def _shortfall(variant: dict[str, Any]) -> tuple[int, int, float]:
    speedups = [gate["worst"] or 0.0 for gate in variant["gates"] if gate["rule"] == "min_speedup"]
    return len(variant["not_ok"]), sum(not gate["passed"] for gate in variant["gates"]), -min(speedups, default=0.0)
