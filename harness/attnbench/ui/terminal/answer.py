"""The screen that ends a run: who wins where, and who was left out."""

from attnbench.analysis.answer.summary import Summary, reason_of
from attnbench.analysis.answer.sweeps import Sweep
from attnbench.analysis.answer.totals import WorkloadTotals, is_recorded
from attnbench.analysis.answer.winners import SweepAnswer
from attnbench.errors import shortened
from attnbench.grouping import grouped
from attnbench.results.columns import Row
from attnbench.results.standing import NOT_RUN, time_of
from attnbench.results.wording import case_title, count_of, few, figure, on_devices, row_label, row_labels
from attnbench.runtime.status import Status
from attnbench.ui.terminal.console import console, print_heading, print_line, tabulate
from attnbench.ui.terminal.tables import error_text, print_tables

_MOST_TABLES = 4
_MOST_LINES = 24
_MOST_EXPECTED = 5  # lines for what backends merely cannot do
_LONGEST_LIMIT = 110


def print_results(summary: Summary, in_full: bool) -> bool:
    """Returns whether there is more to see `in_full`."""
    if summary.sweeps and all(map(is_recorded, summary.sweeps)) and not in_full:  # a program's totals are its answer
        _print_totals(summary.totals)
        _print_failures(summary, in_full)
        return True
    most = None if in_full else _MOST_LINES
    if is_whole := in_full or len(summary.contests) <= _MOST_TABLES:
        print_tables(summary.contests)
    _print_left_out(summary, is_whole)
    for answer in summary.answers:
        _print_answer(answer, most)
        _print_lossy(answer.sweep, most)
    for comparison in summary.gpu_comparisons:
        print_heading(f"{comparison.sweep.scenario}: {comparison}")
    _print_totals(summary.totals)
    _print_failures(summary, in_full)
    return not is_whole


def _print_totals(found: list[WorkloadTotals]) -> None:
    for totals in found:
        print_heading(totals.headline)
        print_line(totals.about, "dim")
        tabulate(totals.columns, totals.lines, right=("calls", "now ms", "best ms"))
        for sentence in totals.sentences:
            print_line(sentence)
        if totals.code:
            print_line("Plain PyTorch does the same:")
        for line in totals.code:
            print_line(f"    {line}")


def _print_answer(answer: SweepAnswer, most: int | None) -> None:
    print_heading(f"{answer.headline}.")
    print_line(answer.sweep.about, "dim")
    shown = answer.stretches[:most]
    warnings = list(dict.fromkeys(warning for stretch in shown for warning in stretch.warnings))
    columns = {
        "case": ["" if stretch.is_change else stretch.kind for stretch in shown],
        ", ".join(answer.sweep.axis[:1]): [stretch.span for stretch in shown],
        "fastest": [it.winners + "".join(f" [{warnings.index(one) + 1}]" for one in it.warnings) for it in shown],
        "ms": [stretch.time for stretch in shown],
        "lead": [stretch.lead for stretch in shown],
        "over": [few(stretch.rivals) for stretch in shown],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    if sum(max(map(len, [name, *cells])) + 2 for name, cells in columns.items()) - 2 > console().width:
        columns.pop("ms", None)  # a narrow terminal then folds fewer lines
    tabulate(list(columns), zip(*columns.values(), strict=True), right=("ms", "lead"))
    if rest := len(answer.stretches) - len(shown):
        print_line(f"and {count_of(rest, 'more line')}", "dim")
    if warnings:
        print_line("  ".join(f"[{number}] {warning}" for number, warning in enumerate(warnings, start=1)), "yellow")
    for sentence in answer.sentences:
        print_line(sentence)


def _print_lossy(sweep: Sweep, most: int | None) -> None:
    """Prints the approximate rows for each case. With `--inputs`, each case is a layer."""
    contests = [contest for kind in sweep.kinds() for contest in kind.contests if contest.lossy]
    lines = [
        (
            sweep.case_title(contest),
            row_label(row),
            figure(time_of(row)),
            error_text(row),
            *((figure(time_of(contest.timed[0])), error_text(contest.timed[0])) if contest.timed else ("", "")),
        )
        for contest in contests
        for row in contest.lossy
    ]
    if lines:
        print_heading("Approximate, beside the fastest exact result")
        columns = ("", "backend", "ms", "error", "exact ms", "exact error")
        tabulate(columns, lines[:most], right=columns[2:])
    if rest := len(lines) - len(lines[:most]):
        print_line(f"and {count_of(rest, 'more line')}", "dim")


def _print_left_out(summary: Summary, is_whole: bool) -> None:
    """Backends that give one reason share a line."""
    remarks = [remark for remark in summary.left_out if remark.status in NOT_RUN]
    shown = remarks if is_whole else remarks[:_MOST_EXPECTED]
    if remarks:
        print_heading("Left out")
    for remark in shown:
        said = (
            remark.text if is_whole or remark.status == Status.UNAVAILABLE else shortened(remark.text, _LONGEST_LIMIT)
        )
        print_line(f"{', '.join(remark.labels)}: {remark.status}{_where(remark.rows, summary)}: {said}")
    if rest := [row for remark in remarks[len(shown) :] for row in remark.rows]:
        print_line(f"For other reasons, {count_of(len(rest), 'row')} of {few(row_labels(rest), 8)}.")


def _print_failures(summary: Summary, in_full: bool) -> None:
    """Prints the failures last, so that they stay on screen.

    They are grouped, since their reasons seldom match exactly.
    """
    rows = [row for remark in reversed(summary.left_out) if remark.status not in NOT_RUN for row in remark.rows]
    if rows:
        print_heading("Failed")
    is_each = in_full or len(summary.contests) == 1
    for own in grouped(rows, lambda row: (row["backend"], row["status"], is_each and reason_of(row))).values():
        status, example = own[0]["status"], f" ({case_title(own[0])})" * (len(summary.contests) > 1)
        line = f"{few(row_labels(own), 8)}: {status}{_where(own, summary)}: {reason_of(own[0])}{example}"
        print_line(line, "red" if status == Status.WRONG else None)


def _where(rows: list[Row], summary: Summary) -> str:
    count, total = (len({row["case_id"] for row in some}) for some in (rows, summary.rows))
    cases = f" in {count:,} of {total:,} cases" if count < total else ""
    return cases + on_devices(rows, summary.rows)
