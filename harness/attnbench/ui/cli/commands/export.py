"""`attnbench export`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.errors import InputError


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="The result files to export.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE.jsonl|FILE.csv", help="The file to write. Default: JSON Lines on standard output."),
    ] = None,
) -> None:
    """Convert result files to JSON Lines, or to one clean CSV."""
    from attnbench.results.cells import columns_of, csv_lines
    from attnbench.results.reader import read_files
    from attnbench.results.schema import json_line
    from attnbench.results.store import replace_file

    if out is None:
        sys.stdout.writelines(map(json_line, read_files(files)))
        sys.stdout.flush()
        return
    _check_output(out, files)
    rows = read_files(files)
    is_csv = out.suffix.lower() == ".csv"
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        replace_file(out, csv_lines(rows, columns_of(rows)) if is_csv else (json_line(row).encode() for row in rows))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None


def _check_output(out: Path, inputs: list[Path]) -> None:
    if out.suffix.lower() not in (".jsonl", ".csv"):
        raise InputError(f"--out {out}: give a file name that ends in .jsonl or .csv.")
    if not os.path.exists(out):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return
    if any(os.path.exists(path) and out.samefile(path) for path in inputs):  # noqa: PTH110
        raise InputError(f"--out {out} is one of the inputs. Choose another name.")
    if out.suffix.lower() == ".csv":
        raise InputError(f"{out} exists, and may hold measurements. Delete it, or choose another --out.")
