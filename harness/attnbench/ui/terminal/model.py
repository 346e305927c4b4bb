"""What `attnbench model` prints: a table for each workload, then the winners and how to get them."""

from collections.abc import Callable

from attnbench.analysis.answer.versions import versions_line
from attnbench.analysis.ranking import places
from attnbench.grouping import grouped
from attnbench.results.model_rows import ModelRow
from attnbench.results.standing import NOT_RUN, is_exact, margin_of, marked
from attnbench.results.wording import figure
from attnbench.ui.terminal.console import print_heading, print_line, tabulate

_USUAL = "sdpa"  # what transformers takes unless told otherwise
_FIGURES: dict[str, Callable[[ModelRow], str]] = {
    "step ms": lambda row: figure(row.step_ms, 4),
    "±": lambda row: f"{margin_of(row.as_result()):.1%}",
    "tokens/s": lambda row: figure(row.tokens_per_s),
    "attention": lambda row: f"{row.attention_share:.0%}",
    "peak MiB": lambda row: figure(row.peak_mem_mib),
    "error": lambda row: f"{row.mean_error:.1e}",
}


def print_model(rows: list[ModelRow], source: str) -> None:
    """`source` is what `from_pretrained` takes."""
    first, timed = rows[0], grouped((row for row in rows if is_exact(row.as_result())), lambda row: row.workload)
    results = marked([row.as_result() for row in rows])
    suspects = [row for row, result in zip(rows, results, strict=True) if result["warnings"]]
    layers = f"{first.layers} of {first.all_layers}" if first.layers < first.all_layers else first.layers
    print_line(
        f"{first.model}: {layers} layers, {first.weights} weights, {first.dtype}, batch {first.batch}, seq {first.seq}"
    )
    if versions := versions_line(row.versions for row in rows if row.status not in NOT_RUN):
        print_line(versions, "dim")
    for workload, own in timed.items():
        print_heading(workload)
        figures = {name: text for name, text in _FIGURES.items() if any(map(text, own))}
        lines = [(place, row.setting, *(text(row) for text in figures.values())) for place, row in _ranked(own)]
        tabulate(("#", "setting", *figures), lines, right=("#", *figures))
    _left_out([row for row in rows if not is_exact(row.as_result())])
    if timed:
        print_heading("Fastest")
    winners = {workload: _winner(workload, own, suspects) for workload, own in timed.items()}
    for workloads in grouped(winners, lambda workload: winners[workload].setting).values():
        print_heading(f"For {' and '.join(workloads)}:")
        winner = winners[workloads[0]]
        is_own = winner.kind == "transformers"
        setting = repr(winner.setting) if is_own else f"attnbench.register({winner.plugin or winner.setting!r})"
        arguments = f"{source!r}, dtype={winner.dtype!r}, attn_implementation={setting}"
        imports = ["import attnbench"] * (not is_own) + ["from transformers import AutoModelForCausalLM"]
        for line in (*imports, f"model = AutoModelForCausalLM.from_pretrained({arguments})"):
            print_line(line)


def _ranked(rows: list[ModelRow]) -> list[tuple[str, ModelRow]]:
    by_name = {(row.setting, row.kind): row for row in rows}
    ranks = places([row.as_result() for row in rows])
    return [(place, by_name[str(result["backend"]), str(result["variant"])]) for place, result in ranks]


def _winner(workload: str, rows: list[ModelRow], suspects: list[ModelRow]) -> ModelRow:
    """Among tied settings, returns the easiest to adopt. One that is wrong in another workload is a last resort."""
    ranks = _ranked([row for row in rows if row not in suspects] or rows)
    tied = [row for place, row in ranks if place == ranks[0][0]]
    winner = min(tied, key=lambda row: (row.setting != _USUAL, row.kind != "transformers"))
    usual = next((row for _, row in ranks if row.setting == _USUAL and row is not winner), None)
    gain = f", {(usual.step_ms or 0) / (winner.step_ms or 1):.2f}× as fast as {_USUAL}" if usual else ""
    tie = f", tied with {', '.join(row.setting for row in tied if row is not winner)}" if len(tied) > 1 else ""
    print_line(f"{workload}: {winner.setting}{gain}{tie}. {_bound(winner)}")
    for row in (row for row in rows if row in suspects):
        verdict = "so use it for this one only" if row is winner else "so it is not recommended"
        print_line(f"  {row.setting} is wrong in another workload, {verdict}.")
    return winner


def _bound(row: ModelRow) -> str:
    share, margin = row.attention_share or 0, margin_of(row.as_result())
    if margin > max(share, 0.01):
        return f"Its step times vary by ±{margin:.0%}, which hides attention's share. Try a longer --seq."
    about = f", give or take {margin:.0%}" if margin > 0.01 else ""
    return f"Attention is {share:.0%} of its step{about}, and no other setting can save more."


def _left_out(rows: list[ModelRow]) -> None:
    if rows:
        print_heading("Left out")
    for (setting, status, reason), own in grouped(rows, lambda row: (row.setting, row.status, row.reason)).items():
        print_line(f"{setting} ({', '.join(row.workload for row in own)}): {status}: {reason}")
