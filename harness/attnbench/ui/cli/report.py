"""One `attnbench report`: its arguments are checked and all files are made before any is written."""

import os
import sys
from pathlib import Path

from attnbench.analysis.answer.files import files_of_calls, summary_of_files
from attnbench.analysis.report.figures import FORMS, NAMES, all_figures, one_figure
from attnbench.analysis.report.markdown import markdown_of
from attnbench.analysis.report.page import page_of
from attnbench.errors import InputError, unknown
from attnbench.results.columns import plain_text
from attnbench.results.store import save

_TEXTS = {"html": page_of, "md": markdown_of}


def run_report(
    sources: list[Path], outs: list[Path], figure: str | None, folder: Path | None, where: list[str]
) -> None:
    for path in outs:
        _check_target(path, sources)
        if _form(path) not in (*_TEXTS, *FORMS):
            raise InputError(f"--out {path}: the name must end in .html, .md, .png or .svg.")
    if figure is not None and figure not in NAMES:
        raise unknown("figure", figure, NAMES)
    if figure and not any(_form(path) in FORMS for path in outs):
        raise InputError("--figure chooses what a .png or .svg shows. Add --out FILE.png, or remove it.")
    if folder:
        _check_folder(folder)

    used = files_of_calls(sources, _note)
    summary = summary_of_files(used, where)
    files = {folder / name: content for name, content in all_figures(summary).items()} if folder else {}
    for path in outs or [used[0].with_suffix(".html")]:
        if (form := _form(path)) in FORMS:
            files[path] = one_figure(summary, figure or "time", form)
        else:
            files[path] = _TEXTS[form](summary).encode(errors="replace")
    for path in files:
        _check_target(path, sources)
    for notice in (*summary.notices, *map(str, summary.mixtures)):
        _note(notice)
    for path, content in files.items():
        save(path, content)
        print(plain_text(str(path)))


def _note(text: str) -> None:
    print(f"note: {plain_text(text)}", file=sys.stderr)


def _check_target(path: Path, sources: list[Path]) -> None:
    try:
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise InputError(f"{path} is one of the result files, and would be lost. Choose another --out.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give --out a file's name; --figures takes a folder.")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
    _check_folder(path.parent)


def _check_folder(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not os.access(nearest, os.W_OK | os.X_OK) or not nearest.is_dir():
        raise InputError(f"cannot write in {folder}: {nearest} is not a writable folder. Choose another place.")


def _form(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")
