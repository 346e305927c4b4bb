"""The report of `attnbench why`."""

import collections
import math
import statistics
from collections.abc import Callable, Iterable

from attnbench.analysis.investigation.cliffs import cliffs
from attnbench.analysis.investigation.dispute import MarkdownReport
from attnbench.analysis.investigation.findings import HOST_GAP, findings
from attnbench.analysis.investigation.kernels import copy_ms, is_copy, kernel_times, short
from attnbench.analysis.investigation.launches import Launch, main_launch
from attnbench.analysis.investigation.pairs import Pair, conditions, most_telling, pair_up
from attnbench.analysis.investigation.revisions import CAUTION, mixtures
from attnbench.analysis.investigation.selection import spelling
from attnbench.grouping import grouped
from attnbench.operators.registry import PROPERTIES, operator_in
from attnbench.problem.properties import OPERATOR
from attnbench.results.columns import Row, cell
from attnbench.results.standing import is_timed, time_of
from attnbench.results.wording import case_title, count_of, figure, notable, time_or_status
from attnbench.ui.terminal.console import print_heading, print_line, tabulate

_MOST_KERNELS = 16
_MOST_CLIFFS = 8
_SIZES = ("head_dim", "heads", "seq", "kv_seq", "batch")


class TerminalReport:
    most_cases = 32
    line, heading, table = staticmethod(print_line), staticmethod(print_heading), staticmethod(tabulate)

    def items(self, texts: Iterable[object]) -> None:
        for text in texts:
            print_line(f"- {text}")


Report = TerminalReport | MarkdownReport


def write_why(report: Report, a_rows: list[Row], b_rows: list[Row]) -> list[Pair]:
    """Returns the rows that it compared."""
    pairs = pair_up(a_rows, b_rows)
    report.line(f"A is {spelling(a_rows[0])}, and B is {spelling(b_rows[0])}.")
    if passed_over := sum(pair.passed_over for pair in pairs):
        report.line(
            "Some rows are in the file more than once. "
            f"Only the latest result of each is used, leaving out {passed_over}."
        )
    if alone := len(a_rows) + len(b_rows) - 2 * len(pairs) - passed_over:
        report.line(f"Left out, since the other backend has no row for that case and GPU: {count_of(alone, 'row')}.")
    for side in ([pair.a for pair in pairs], [pair.b for pair in pairs]):
        for mixture in mixtures(side):
            report.line(f"warning: {mixture} {CAUTION} No cliff is claimed across such a step.")
    for title, alike in grouped(pairs, _heading).items():
        report.heading(f"On {title}")
        if len(alike) > 1:
            _summary(report, alike)
            _cliffs(report, alike)
        _detail(report, most_telling(alike), "The most telling case: " if len(alike) > 1 else "")
    return pairs


def _heading(pair: Pair) -> str:
    """Different operators are summed up apart."""
    operator = operator_in(pair.a).name
    return conditions(pair.a) + ("" if operator == OPERATOR.default else f", for {operator}")


def _summary(report: Report, pairs: list[Pair]) -> None:
    counts = collections.Counter(pair.outcome for pair in pairs).most_common()
    report.line(f"Of {len(pairs):,} cases, A is {', '.join(f'{outcome} in {count:,}' for outcome, count in counts)}.")
    if ratios := [pair.ratio for pair in pairs if pair.comparable]:
        mean = statistics.geometric_mean(ratios)
        report.line(f"A / B runs from {min(ratios):.2f}× to {max(ratios):.2f}×, with a geometric mean of {mean:.2f}×.")
    if hidden := sum(pair.outcome in ("tied", "faster") and (pair.queued_ratio or 0) > HOST_GAP for pair in pairs):
        report.line(f"In {count_of(hidden, 'case')} A is slower only in a loop, where the host's work counts too.")
    widest = sorted(pairs, key=lambda pair: -abs(math.log(pair.ratio)) if pair.comparable else 0)
    widest = widest[: report.most_cases]
    lines = [
        (
            *map(time_or_status, (pair.a, pair.b)),
            f"{'=' if pair.tied else ''}{pair.ratio:.2f}×" if pair.comparable else "",
            f"{pair.queued_ratio:.2f}×" if pair.queued_ratio else "",
            pair.a["case_id"],
            case_title(pair.a),
        )
        for pair in sorted(widest, key=_sweep_order)
    ]
    report.table(
        ("A ms", "B ms", "A / B", "in a loop", "case", ""), lines, right=("A ms", "B ms", "A / B", "in a loop")
    )
    if len(pairs) > len(widest):
        report.line(f"These are the {len(widest)} widest gaps. The case options, such as --seq, choose others.")


def _sweep_order(pair: Pair) -> tuple[object, ...]:
    """The cases of one sweep stay together, whichever other properties set sweeps apart."""
    others = [
        "" if value is None else str(value)
        for name, value in notable(pair.a).items()
        if name not in _SIZES and not PROPERTIES[name].follows
    ]
    return pair.a["phase"], *others, *(cell(pair.a, name) for name in _SIZES)


def _cliffs(report: Report, pairs: list[Pair]) -> None:
    if found := [*cliffs([pair.a for pair in pairs]), *cliffs([pair.b for pair in pairs])]:
        report.heading("Cliffs")
        rest = len(found) - _MOST_CLIFFS
        report.items([*found[:_MOST_CLIFFS], *[f"and {rest} more; narrow the cases to see them"] * (rest > 0)])


def _detail(report: Report, pair: Pair, lead: str) -> None:
    report.heading(f"{lead}{case_title(pair.a)} (--case {pair.a['case_id']})")
    lines = [(name, text(pair.a) or "", text(pair.b) or "") for name, text in _FIGURES.items()]
    report.table(("", "A", "B"), [line for line in lines if any(line[1:])])
    for column in ("detail", "options", "versions"):
        for side, row in (("A", pair.a), ("B", pair.b)):
            if cell(row, column):
                report.line(f"{column} of {side}: {cell(row, column)}")
    _kernels(report, pair)
    report.heading("What the rows show")
    report.items(findings(pair))


def _kernels(report: Report, pair: Pair) -> None:
    sides = kernel_times(pair.a), kernel_times(pair.b)
    names = sorted(sides[0] | sides[1], key=lambda name: -max(side.get(name, 0) for side in sides))
    shown, rest = names[:_MOST_KERNELS], names[_MOST_KERNELS:]
    lines = [
        (*(figure(side.get(name)) for side in sides), "copy" if is_copy(name) else "", short(name)) for name in shown
    ]
    if rest:
        totals = (figure(sum(side.get(name, 0) for name in rest) or None) for side in sides)
        lines.append((*totals, "", f"{count_of(len(rest), 'shorter kernel')}"))
    if lines:
        report.line()
        report.table(("A ms", "B ms", "", "kernel"), lines, right=("A ms", "B ms"))


def _time(row: Row) -> str:
    low, median, high = (figure(cell(row, name), 4) for name in ("time_low_ms", "time_ms", "time_high_ms"))
    return f"{median} ({low} to {high})" if is_timed(row) else ""


def _beyond_device(row: Row, column: str) -> str:
    """Returns the time beyond the GPU time.

    It is clamped at zero, since queued calls find a warm cache and can be faster.
    """
    if not is_timed(row) or row["timer"] == "host" or cell(row, column) is None:
        return ""
    return _amount(max(0, cell(row, column) - time_of(row)))


def _of_launch(text: Callable[[Launch], str]) -> Callable[[Row], str | None]:
    return lambda row: text(launch) if (launch := main_launch(row)) else None


def _amount(value: float | None) -> str:
    return "0" if value == 0 else figure(value)


_FIGURES: dict[str, Callable[[Row], str | None]] = {
    "row, status": lambda row: f"{row['number']}, {row['status']}",
    "timer": lambda row: row["timer"],
    "time, ms": _time,
    "  in copies and transposes": lambda row: _amount(copy_ms(row)),
    "TFLOP/s": lambda row: figure(row["tflops"]),
    "GB/s": lambda row: figure(row["gb_per_s"]),
    "longest kernel: grid": _of_launch(lambda launch: " × ".join(map(str, launch.grid))),
    "  block": _of_launch(lambda launch: " × ".join(map(str, launch.block))),
    "  registers a thread": _of_launch(lambda launch: str(launch.registers)),
    "  shared memory, KiB": _of_launch(lambda launch: _amount(launch.shared_bytes / 1024)),
    "  fills at most": _of_launch(lambda launch: f"{launch.fill:.0%} of {launch.sm_count} SMs" if launch.fill else ""),
    "a call in a loop, ms": lambda row: figure(row["queued_ms"]),
    "  launch overhead, roughly": lambda row: _beyond_device(row, "queued_ms"),
    "one call, wall-clock ms": lambda row: figure(row["wall_ms"]),
    "  beyond device time": lambda row: _beyond_device(row, "wall_ms"),
    "setup, s": lambda row: figure(row["setup_s"], 2),
    "peak memory, MiB": lambda row: _amount(row["peak_mem_mib"]),
    "mask path": lambda row: row["mask_path"],
}
