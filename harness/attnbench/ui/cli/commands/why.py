"""`attnbench why`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from attnbench.errors import InputError
from attnbench.operators.grid import parse_options
from attnbench.ui.cli.options import with_case_filters


@with_case_filters
def command(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="A result file that contains both backends.")],
    a: Annotated[str, Argument(metavar="A", help="The backend that seems slow, as NAME or NAME:VARIANT.")],
    b: Annotated[str, Argument(metavar="B", help="The backend to compare it with.")],
    case: Annotated[str | None, Option(metavar="ID", help="Use only the case with this case_id.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.md", help="Also save the explanation to this Markdown file.")
    ] = None,
    **axes: Any,
) -> None:
    """Explain from a result file why backend A is slower than B."""
    from attnbench.analysis.investigation.dispute import MarkdownReport
    from attnbench.analysis.investigation.selection import numbered_rows, of_backend, of_cases
    from attnbench.results.store import save
    from attnbench.ui.terminal.console import say
    from attnbench.ui.terminal.why import TerminalReport, write_why

    if out and (out.suffix.lower() != ".md" or out.resolve() == file.resolve()):
        raise InputError(f"--out {out}: give a file name that ends in .md, other than the result file's.")
    rows, grid = numbered_rows(file), parse_options(axes)
    a_rows, b_rows = (of_cases(of_backend(rows, name), case, grid) for name in (a, b))
    write_why(TerminalReport(), a_rows, b_rows)
    if out:
        pairs = write_why(markdown := MarkdownReport(), a_rows, b_rows)
        save(out, markdown.text(pairs).encode(errors="replace"))
        say(f"Wrote {out}.")
