"""A map of who wins each case, and by how much."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from attnbench.analysis.report.charts.canvas import CHARACTER, LINE, MUTED, Canvas, Grid, phrases, shortened
from attnbench.analysis.report.charts.notes import thinned
from attnbench.analysis.report.charts.palette import Looks
from attnbench.analysis.report.charts.scales import Position, axis_name, step_text
from attnbench.analysis.report.charts.series import Series
from attnbench.analysis.report.contests import Contest
from attnbench.analysis.report.sweeps import Sweep
from attnbench.results.columns import plain_text
from attnbench.results.standing import time_of
from attnbench.results.wording import row_label

_ROWS_TO_A_PANEL = 3  # in the time that they take to draw
_MOST_COLUMNS = 12
_MOST_MARKS = 4
_LABEL_INCHES = 3.2
_NOTE = (
    "Each cell gives the winner's lead over the next backend, or the next variant where one backend ran alone. "
    "A tie: the intervals overlap, or the times are within 1%. ! marks a warning on a winner."
)


def draw_winners(sweep: Sweep, looks: Looks, most_panels: int) -> Canvas:
    def column_of(contest: Contest) -> Position:
        return sweep.position(contest) or (contest.case["phase"],)

    notes = [_NOTE]
    kinds = thinned(
        sweep.kinds(across=[] if sweep.axis else ["phase"]), _ROWS_TO_A_PANEL * most_panels, "kinds of case", notes
    )
    present = {column_of(contest) for kind in kinds for contest in kind.contests}
    ordered = sorted(present, key=lambda column: (column != ("fwd",), column))
    columns = thinned(ordered, _MOST_COLUMNS, "columns", notes)
    cells = {
        (columns.index(column_of(contest)), y): contest
        for y, kind in enumerate(kinds)
        for contest in kind.contests
        if column_of(contest) in columns
    }
    backends = sorted({row["backend"] for contest in cells.values() for row in contest.winners[:_MOST_MARKS]})
    labels = [phrases(kind.title, _LABEL_INCHES, most_lines=3) for kind in kinds]
    left = max((len(line) for lines in labels for line in lines), default=0) * CHARACTER + 0.15
    grid = Grid([""], 1, 0.5 * len(kinds), left, 0.3 + LINE * len(columns[0]))
    canvas = Canvas("The fastest right backend", sweep, grid, [Series(name, looks[name]) for name in backends], notes)
    (axes,) = canvas.panels
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(kinds) - 0.5, -0.5), frame_on=False)
    names = ["\n".join(map(step_text if sweep.axis else shortened, column)) for column in columns]
    axes.set_xticks(range(len(columns)), names)
    axes.set_yticks(range(len(kinds)), ["\n".join(lines) for lines in labels])
    axes.set_xlabel(axis_name(sweep.axis) if sweep.axis else "", labelpad=2)
    axes.tick_params(length=0)
    for (x, y), contest in cells.items():
        _draw_cell(canvas, axes, (x, y), contest, looks, grid.width / len(columns))
    return canvas


def _draw_cell(canvas: Canvas, axes: Axes, at: tuple[int, int], contest: Contest, looks: Looks, inches: float) -> None:
    x, y = at
    if not contest.winners:
        axes.text(x, y, "none\nright", ha="center", va="center", color=MUTED, size=8)
        return
    shown = sorted(contest.winners[:_MOST_MARKS], key=row_label)
    share = 0.98 / len(shown)
    widths = [len(row_label(row)) * CHARACTER * 0.82 / inches for row in shown]
    is_named = max(widths) + 0.2 / inches < share
    for index, (row, width) in enumerate(zip(shown, widths, strict=True)):
        series = Series(row["backend"], looks[row["backend"]])
        corner = (x - 0.49 + index * share, y - 0.47)
        axes.add_artist(Rectangle(corner, share, 0.94, color=series.look.colour, alpha=0.22, lw=0, gid=series.tag))
        marker_x = corner[0] + share / 2 - (width / 2 + 0.02 / inches) * is_named
        axes.add_artist(Line2D([marker_x], [y - 0.18], **series.style))
        if is_named:
            name = plain_text(row_label(row))
            axes.text(marker_x + 0.08 / inches, y - 0.18, name, va="center_baseline", size=8, gid=series.tag)
        canvas.spots += [(axes, corner[0] + share * part, y, row) for part in (0.2, 0.5, 0.8)]
    warned = " !" if any(row["warnings"] for row in contest.winners) else ""
    axes.text(x, y + 0.22, _lead(contest, is_wide=inches > 1) + warned, ha="center", va="center_baseline")


def _lead(contest: Contest, is_wide: bool) -> str:
    count = len(contest.winners)
    others = contest.finalists[count:]
    lead = f"{time_of(others[0]) / time_of(contest.timed[0]):.2f}×" if others else ""
    if count == 1:
        return lead or "alone"
    tie = "tie" if count <= _MOST_MARKS else f"tie of {count}"
    return f"{tie}, {lead}" if lead and is_wide else tie
