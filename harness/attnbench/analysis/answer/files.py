"""Reading the files that `show` and `report` are given."""

from collections.abc import Callable
from pathlib import Path

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.gate_report import stored_gate_report
from attnbench.errors import InputError
from attnbench.results.reader import read_files

_HEADER_BYTES = 4096


def files_of_calls(paths: list[Path], remark: Callable[[str], None]) -> list[Path]:
    """Leaves out the results of `attnbench model`, which a pattern such as *.csv takes in too."""
    models = list(filter(_is_from_model_command, paths))
    what = "the steps of a whole model, from `attnbench model`, which are never ranked with single attention calls"
    if len(models) == len(paths):
        raise InputError(f"{models[0]} holds {what}. Open it as any CSV, or give a file that `compare` wrote.")
    for path in models:
        remark(f"{path} is left out. It holds {what}.")
    return [path for path in paths if path not in models]


def summary_of_files(paths: list[Path], clauses: list[str]) -> Summary:
    if not (rows := read_files(paths)):
        raise InputError(f"there are no rows in {', '.join(map(str, paths))}. Give a file that `compare` wrote.")
    return Summary(rows, clauses, list(filter(None, map(stored_gate_report, paths))))


def _is_from_model_command(path: Path) -> bool:
    """A pipe can be read only once, and the reader explains a file that cannot be opened, so both are left to it."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return b"model_schema" in file.readline(_HEADER_BYTES).replace(b"\0", b"")  # zeros: UTF-16
    except OSError:
        return False
