"""The verdict of the gates, for the terminal."""

from typing import Any

from attnbench.ui.terminal.console import print_heading, print_line


def print_verdict(found: dict[str, Any]) -> None:
    print_heading(f"Gates against {found['baseline']}: {'PASS' if found['passed'] else 'FAIL'}")
    for backend, entry in found["backends"].items():
        name, nearest = min(entry["variants"].items(), key=lambda item: _shortfall(item[1]))
        which = f" ({'with' if entry['passed'] else 'nearest'}: {name})" if len(entry["variants"]) > 1 else ""
        print_line(f"  {backend}: {'pass' if entry['passed'] else 'fail'}{which}")
        for failure in nearest["not_ok"]:
            print_line(f"      {failure['status']} on {failure['case']}")
        for result in nearest["gates"]:
            if not result["passed"]:
                worst = "a figure is missing" if result["worst"] is None else f"worst is {result['worst']:.4g}"
                print_line(f"      {result['gate']}: {worst}")
    for note in found["notes"]:
        print_line(f"  Note: {note}")


def _shortfall(variant: dict[str, Any]) -> tuple[int, int, float]:
    speedups = [gate["worst"] or 0.0 for gate in variant["gates"] if gate["rule"] == "min_speedup"]
    return len(variant["not_ok"]), sum(not gate["passed"] for gate in variant["gates"]), -min(speedups, default=0.0)
