"""Handing the command and the script to the user."""

from pathlib import Path

from attnbench.analysis.repro.command import rerun_command
from attnbench.analysis.repro.script import short_script, whole_script
from attnbench.analysis.repro.source.syntax import Unsure
from attnbench.analysis.repro.subject import Subject
from attnbench.errors import InputError
from attnbench.results.columns import Row
from attnbench.ui.terminal.console import console
from attnbench.ui.terminal.plain import print_line


def reproduce(row: Row, out: Path | None) -> int:
    if out and out.suffix != ".py":
        raise InputError(f"--out {out}: give a file name that ends in .py.")
    command = rerun_command(row)
    if row["status"] == "timeout" and row["timeout_s"] is None:
        print_line(console(stderr=True), "warning: the row has no timeout_s; if its run had a --timeout, add that.")
    try:
        script = _script(Subject(row))
    except InputError as error:  # the command may still serve, on the machine that has the files
        print(command)
        print_line(console(stderr=True), f"error: no script: {error}")
        return 1
    if out is None:
        # On the third line, since Python looks for an encoding in the comments of the first two.
        print(f"# To run the row again:\n#\n#   {command}\n\n{script}", end="")
        return 0
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(script)
    except FileExistsError:
        raise InputError(f"{out} exists. Delete it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None
    print(command)
    print_line(console(stderr=True), f"Wrote {out}, of {len(script.splitlines())} lines.")
    return 0


def _script(subject: Subject) -> str:
    for doubt in subject.doubts():
        print_line(console(stderr=True), f"warning: {doubt}.")
    try:
        return short_script(subject)
    except Unsure as reason:
        print_line(console(stderr=True), f"The script holds the plugin's Python files whole, because {reason}.")
    try:
        return whole_script(subject)
    except RecursionError:
        raise InputError("the mask has too many parts to write as one formula. Use a shorter list.") from None
