"""The report of `attnbench diff`."""

from attnbench.analysis.investigation.change_report import ChangeReport
from attnbench.ui.terminal.console import print_heading, print_line, tabulate


def print_diff(report: ChangeReport) -> None:
    print_line(report.rule)
    for heading, lines in (("What changed", report.settings), ("Kernels that changed", report.kernels)):
        if lines:
            print_heading(heading)
        for line in lines:
            print_line(line)
    for title, table in report.tables.items():
        print_heading(f"On {title}")
        tabulate(report.columns, table, right=report.columns[:3])
    print_heading(report.headline)
    if report.advice:
        print_line(report.advice)
