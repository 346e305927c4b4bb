"""The verdict of the gates, for the terminal."""

from attnbench.analysis.gate_report import GateReport
from attnbench.ui.terminal.console import print_heading, print_line


def print_verdict(report: GateReport) -> None:
    print_heading(report.headline)
    for line in report.lines:
        print_line(f"  {line}")
