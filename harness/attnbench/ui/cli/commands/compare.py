"""`attnbench compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from attnbench.plan.options import OPTIONS
from attnbench.ui.cli import options
from attnbench.ui.cli.completion import scenario_names


@options.with_case_options
@options.with_run_options(OPTIONS)
def command(
    scenario: Annotated[
        str | None,
        Argument(
            help="The scenario to run: a built-in name (see `attnbench list`) or a .toml file.",
            autocompletion=scenario_names,
        ),
    ] = None,
    backend: options.Backends = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Where to save the results. Default: a new file in results/runs/.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out: measure only its missing and unavailable rows.")
    ] = False,
    overwrite: options.Overwrite = False,
    report: Annotated[bool, Option("--report", help="Also write an HTML report next to the results.")] = False,
    tables: options.Tables = False,
    watch: Annotated[
        bool, Option("--watch", help="Keep running, and measure your plugin again each time you save it.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cases and backends, without running them.")] = False,
    require_gates: Annotated[
        bool, Option("--require-gates", help="Exit with 1 unless the scenario's gates (its pass/fail rules) pass.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if any row has the status wrong, error, crashed or timeout.")
    ] = False,
    as_json: options.Json = False,
    against: Annotated[
        str | None,
        Option(
            metavar="REV", help="Also run your code as it was at this git revision, and exit with 1 on a regression."
        ),
    ] = None,
    threshold: Annotated[
        str | None,
        Option(metavar="PERCENT", help="With --against, ignore changes in time below this percentage. Default: 5."),
    ] = None,
    markdown: Annotated[
        Path | None,
        Option(metavar="FILE.md", help="With --against, write the changes to this Markdown file, for a pull request."),
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Split the cases into N shards, and run only shard I, counted from 1.")
    ] = None,
    slurm: Annotated[
        bool, Option("--slurm", help="Submit the run as a Slurm job array, wait for it, and merge the shards.")
    ] = False,
    shards: Annotated[
        int | None, Option(min=1, metavar="N", help="With --slurm, the number of jobs. Default: 4.")
    ] = None,
    sbatch: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="With --slurm, an option for sbatch, such as partition=gpu or time=2:00:00. Repeatable.",
        ),
    ] = None,
    **given: Any,
) -> None:
    """Check each backend, then time and rank those that pass."""
    from attnbench.analysis.investigation.changes import parse_threshold
    from attnbench.errors import InputError
    from attnbench.plan.shares import parse_shard
    from attnbench.run.cluster.comparison import SlurmComparison
    from attnbench.run.comparison import Comparison
    from attnbench.run.watch import EditWatcher
    from attnbench.ui.cli import compare
    from attnbench.ui.cli.json_output import json_output
    from attnbench.ui.terminal.progress import Display

    with json_output(as_json) as answer, compare.skipped_by_bisect(against, answer):
        part = None if shard is None else parse_shard(shard)
        request = options.request_from(given, scenario=scenario, backends=backend or (), shard=part, against=against)
        if not slurm and (shards or sbatch):
            raise InputError("--shards and --sbatch need --slurm. Add it, or run one part here with --shard I/N.")
        if watch and slurm:
            raise InputError("--watch measures on this machine. Drop --slurm, and run it inside an interactive job.")
        if against is None and (threshold or markdown):
            raise InputError("--threshold and --markdown need --against. Add it, or use `attnbench diff`.")
        if watch and (as_json or strict or against):
            raise InputError("--watch never ends, so it has no verdict for --json, --strict or --against. Choose one.")
        options.require_markdown_name("--markdown", markdown)
        verdicts = compare.Verdicts(
            require_gates=require_gates, strict=strict, threshold=parse_threshold(threshold or "5"), markdown=markdown
        )
        display = Display()
        if slurm:
            comparison: Comparison = SlurmComparison(request, display, shards, sbatch or [], overwrite)
        else:
            comparison = Comparison(request, display, compare.devices_to_preview(request) if dry_run else None)
        if dry_run:
            raise typer.Exit(compare.show_plan(comparison))
        raise typer.Exit(
            compare.run(
                comparison,
                out,
                verdicts,
                answer,
                resume=resume,
                overwrite=overwrite,
                report=report,
                tables=tables,
                watch=EditWatcher(comparison, Display(log_rows=False)) if watch else None,
            )
        )
