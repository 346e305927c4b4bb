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
        str | None, Argument(help="A built-in name, or a .toml file.", autocompletion=scenario_names)
    ] = None,
    backend: options.Backends = None,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Default: a new file under results/runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Run only what --out lacks or has as unavailable.")] = False,
    overwrite: options.Overwrite = False,
    report: Annotated[bool, Option("--report", help="Write an HTML report beside the results.")] = False,
    tables: options.Tables = False,
    watch: Annotated[bool, Option("--watch", help="Then measure your plugin again each time it is saved.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    require_gates: Annotated[bool, Option("--require-gates", help="Exit with 1 unless the gates pass.")] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if any row is wrong, error, crashed or timeout.")
    ] = False,
    as_json: options.Json = False,
    against: Annotated[
        str | None,
        Option(metavar="REV", help="Also run your code at this git revision. Exit with 1 on a regression."),
    ] = None,
    threshold: Annotated[
        str | None, Option(metavar="PERCENT", help="For --against: smaller changes count as the same. Default: 5.")
    ] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE.md", help="For --against: write the changes there, for a pull request.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run the I-th of N parts of the cases, from 1.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Run it as a Slurm job array, wait, and merge the shards.")] = False,
    shards: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of jobs for --slurm. Default: 4.")
    ] = None,
    sbatch: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For --slurm: partition=gpu, time=2:00:00, mem=64G, ...")
    ] = None,
    **given: Any,
) -> None:
    """Check each backend on each case, time the right ones, and rank them."""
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
            raise InputError("--shards and --sbatch belong to --slurm. Add it, or run one part here with --shard I/N.")
        if watch and slurm:
            raise InputError("--watch measures on this machine. Drop --slurm, and run it inside an interactive job.")
        if against is None and (threshold or markdown):
            raise InputError("--threshold and --markdown belong to --against. Add it, or use `attnbench diff`.")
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
