"""What `attnbench repro` prints, and its exit status."""

from pathlib import Path

from attnbench.analysis.investigation.changes import without_repeats
from attnbench.analysis.investigation.pairs import conditions
from attnbench.analysis.investigation.selection import spelling
from attnbench.analysis.repro.command import rerun_command
from attnbench.analysis.repro.script import Script
from attnbench.errors import InputError
from attnbench.results.columns import Row
from attnbench.results.store import create_file
from attnbench.results.wording import case_title
from attnbench.ui.terminal.console import say, tabulate

_MOST_CHOICES = 30


def run_repro(rows: list[Row], out: Path | None) -> int:
    row = _only(rows)
    if out and out.suffix != ".py":
        raise InputError(f"--out {out}: give a file name that ends in .py.")
    command = rerun_command(row)
    if row["status"] == "timeout" and row["timeout_s"] is None:
        say("warning: the row has no timeout_s; if its run had a --timeout, add that.")
    try:
        script = Script(row)
    except InputError as error:  # the command may still serve, on the machine that has the files
        print(command)
        say(f"error: no script: {error}")
        return 1
    for warning in script.warnings():
        say(f"warning: {warning}.")
    if out is None:
        # On the third line, since Python looks for an encoding in the comments of the first two.
        print(f"# To run the row again:\n#\n#   {command}\n\n{script.text}", end="")
        return 0
    try:
        create_file(out, script.text.encode())
    except FileExistsError:
        raise InputError(f"{out} exists. Delete it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None
    print(command)
    say(f"Wrote {out}.")
    return 0


def _only(rows: list[Row]) -> Row:
    """Returns the one row to use, which is the latest result if the file repeats it."""
    if len(rows) == 1:
        return rows[0]
    lines = [
        (row["number"], spelling(row), row["status"], case_title(row), conditions(row), row["started_at"] or "")
        for row in rows[:_MOST_CHOICES]
    ]
    tabulate(("--row", "backend", "status", "case", "on", "started"), lines, right=["--row"], stderr=True)
    chosen, *others = without_repeats(rows)
    if others:
        shown = f", of which {_MOST_CHOICES} are listed" if len(rows) > _MOST_CHOICES else ""
        raise InputError(f"{len(rows):,} rows fit{shown}. Add --row N, a backend, or case options such as --seq.")
    taken = f"Row {chosen['number']} is used; choose another with --row N."
    say(f"warning: the file has this row {len(rows):,} times. {taken}")
    return chosen
