"""Whether results may go to the file that `--out` names."""

import os
from pathlib import Path

from attnbench.errors import InputError


def check_output(out: Path | None, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise InputError("--resume keeps the file and --overwrite replaces it. Choose one.")
    if out is None:
        if resume:
            raise InputError("--resume needs the file to finish. Add --out FILE.csv.")
    elif out.suffix.lower() != ".csv" or len(os.fsencode(out.name)) > 200 or os.path.isdir(out):  # noqa: PTH112
        raise InputError(f"--out {out}: give a file name of at most 200 characters that ends in .csv.")
    elif os.path.exists(out) and not (resume or overwrite):  # noqa: PTH110
        raise InputError(f"{out} exists. Add --resume to finish it, or --overwrite to replace it.")
