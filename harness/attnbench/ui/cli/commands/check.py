"""`attnbench check`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from attnbench.plan.options import COMMON_OPTIONS
from attnbench.ui.cli import options


@options.with_case_options
@options.with_run_options(COMMON_OPTIONS)
def command(
    targets: options.Targets = None,
    backend: options.Backends = None,
    search: Annotated[
        float,
        Option(
            min=0,
            metavar="SECONDS",
            help="After the suite, test random combinations of features and sizes for this long. --seed chooses them.",
        ),
    ] = 0,
    topic: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Run only this topic, which is one line of the printed table. Repeatable."),
    ] = None,
    fail_fast: Annotated[
        bool, Option("--fail-fast", help="Stop at the first failure, without shrinking it to a smaller case.")
    ] = False,
    as_json: options.Json = False,
    markdown: Annotated[
        Path | None, Option(metavar="FILE.md", help="Also write the table to this Markdown file.")
    ] = None,
    **given: Any,
) -> None:
    """Test backends for correctness, without timing them.

    This runs the conformance suite. The case options select part of it.
    """
    from attnbench.run.conformance.examination import Examination
    from attnbench.ui.cli.check import run_check
    from attnbench.ui.cli.json_output import json_output

    with json_output(as_json) as answer:
        request = options.request_from(given, backends=[*(targets or []), *(backend or [])])
        options.require_markdown_name("--markdown", markdown)
        raise typer.Exit(run_check(Examination(request, search, topic or (), fail_fast), markdown, answer))
