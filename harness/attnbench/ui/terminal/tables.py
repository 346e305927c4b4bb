"""A ranked table for each case."""

from collections.abc import Callable

from attnbench.analysis.answer.contests import Contest
from attnbench.analysis.investigation.kernels import same_kernel_as
from attnbench.analysis.limits import is_memory_bound
from attnbench.analysis.ranking import places
from attnbench.grouping import grouped
from attnbench.results.columns import Row
from attnbench.results.standing import NOT_RUN, margin_of, measured, time_of
from attnbench.results.wording import case_title, clock_name, figure, row_label, warning_names
from attnbench.ui.terminal.console import print_heading, print_line, tabulate


def print_tables(contests: list[Contest]) -> None:
    """Prints a table for each case. The reasons for missing backends are printed once, with the summary."""
    is_mixed = len({(contest.case["scenario"], contest.setup.device) for contest in contests}) > 1
    for contest in contests:
        print_heading(case_title(contest.case))
        if contest.timed or contest.lossy:
            place = f"{contest.case['scenario']}: {contest.setup.device}, " * is_mixed
            print_line(f"{place}{clock_name(contest.setup.timer or '')}, {contest.setup.conditions}", "dim")
            _print_table(contest)
        else:
            print_line("Nothing was timed.", "dim")
        for backend, variants in grouped(contest.timed, lambda row: row["backend"]).items():
            if len(variants) + sum(row["backend"] == backend for row in contest.failed) > 1:
                print_line(f"  best right variant of {backend}: {variants[0]['variant']}")
        for status, rows in grouped(contest.failed, lambda row: row["status"]).items():
            if status not in NOT_RUN:
                print_line(f"  {status}: {', '.join(map(row_label, rows))}", "red")


def rate_column(row: Row) -> tuple[str, str]:
    """Returns the rate column that matters for this case, and its unit."""
    return ("gb_per_s", "GB/s") if is_memory_bound(row) else ("tflops", "TFLOP/s")


def error_text(row: Row) -> str:
    return "" if row["mean_error"] is None else f"{row['mean_error']:.1e}"


def _print_table(contest: Contest) -> None:
    best, (rate, unit) = contest.case, rate_column(contest.case)
    figures: dict[str, Callable[[Row], str]] = {
        "ms": lambda row: figure(time_of(row), 4),
        "±": lambda row: f"{margin_of(row):.1%}",
        unit: lambda row: figure(measured(row, rate)),
        "vs best": lambda row: f"{time_of(row) / time_of(best):.2f}×",
        "queued ms": lambda row: figure(row["queued_ms"]),
        "plan ms": lambda row: figure(row["plan_ms"], 2),
        "error": error_text,
        "MiB": lambda row: figure(row["peak_mem_mib"], 2),
        "setup s": lambda row: figure(row["setup_s"], 2),
    }
    figures = {name: text for name, text in figures.items() if any(map(text, contest.timed + contest.lossy))}
    listed = [(place, row, _remarks(row, contest.timed[:at])) for at, (place, row) in enumerate(places(contest.timed))]
    listed += [("~", row, "; ".join(filter(None, ["approximate", _remarks(row, [])]))) for row in contest.lossy]
    lines = [(place, row_label(row), *(text(row) for text in figures.values()), said) for place, row, said in listed]
    tabulate(("#", "backend", *figures, ""), lines, right=("#", *figures))


def _remarks(row: Row, faster: list[Row]) -> str:
    twin = same_kernel_as(row, faster)
    remarks = [
        "baseline" if row["baseline"] == row_label(row) else "",
        f"same kernel as {twin['backend']}" if twin else "",
        f"{row['mask_path']} mask" if row["mask_path"] not in (None, "native") else "",
        *(f"! {name}" for name in warning_names([row])),
    ]
    return "; ".join(filter(None, remarks))
