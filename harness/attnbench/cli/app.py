"""The commands and their options. Each command's work is in a module of its own, imported when it runs."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from attnbench.planning.axes import flag, parse_options

app = typer.Typer(
    help="Check attention implementations against float64, then time them on one clock.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

_AXIS_HELP = {
    "batch": "Batch sizes. This and the next options take comma lists, and the cases are their product. [1]",
    "heads": "Query heads. [8]",
    "kv_heads": "Key/value heads. [as heads]",
    "seq": "Query length; 4k is 4096. [1024]",
    "kv_seq": "Key length. [as seq]",
    "head_dim": "Dimension of q and k. [64]",
    "value_dim": "Dimension of v. [as head-dim]",
    "dtype": "float16, bfloat16, float32. [bfloat16 on a GPU, float32 on a CPU]",
    "mask": "none, causal, window:W, ...; `attnbench list` shows all. [none]",
    "phase": "fwd, bwd, fwdbwd. [fwd]",
    "scale": "Factor on the scores. [head-dim ** -0.5]",
    "softcap": "Cap on the scores, or none. [none]",
    "alibi": "true, false. [false]",
    "lse": "Return the log-sum-exp too: true, false. [false]",
    "stop_gradient": "No gradient into the prefix's K and V from later queries: true, false. [false]",
    "precision": "Matrix products in float32: strict, tf32. [strict]",
    "memory_layout": "contiguous, bshd (a model's transposed views), bhsd. [contiguous]",
    "logit_gain": "Standard deviation of the scores. [1]",
}

Device = Annotated[str | None, Option(metavar="cpu|cuda[:N]", help="Default: the best device present.")]
Gpu = Annotated[str | None, Option(metavar="MODEL", help="Refuse any other card: h100, h100-sxm, h200, ...")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="For one backend on one case, compilation included.")]
Seed = Annotated[int, Option(min=0, max=2**31, metavar="N", help="Of the inputs.")]
Pythons = Annotated[list[str] | None, Option(metavar="BACKEND=PATH", help="Run a backend in another interpreter.")]
ImportPaths = Annotated[list[str] | None, Option(metavar="BACKEND=PATH", help="Put a folder first on its import path.")]


def with_case_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command an option for each property of a case, in place of its `**axes`."""
    signature = inspect.signature(command)
    own = list(signature.parameters.values())[:-1]
    axes = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[list[str] | None, Option(flag(name), metavar="LIST", help=text)],
        )
        for name, text in _AXIS_HELP.items()
    ]
    command.__signature__ = signature.replace(parameters=own + axes)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + axes}
    return command


@app.command()
@with_case_options
def compare(
    scenario: Annotated[str | None, Argument(help="A built-in name, or a .toml file.")] = None,
    backend: Annotated[
        list[str] | None, Option(metavar="NAME|FILE.py", help="Repeatable; names may be globs. Default: all built-ins.")
    ] = None,
    device: Device = None,
    gpu: Gpu = None,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Default: a new file under results/runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Run only what --out lacks or has as unavailable.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    all_variants: Annotated[bool, Option("--all-variants", help="Run the scenario's optional variants too.")] = False,
    require_gates: Annotated[bool, Option("--require-gates", help="Exit with 1 unless the gates pass.")] = False,
    load: Annotated[
        str, Option(metavar="rested|sustained", help="Rest between calls, or keep the card busy.")
    ] = "rested",
    cache: Annotated[
        str | None, Option(metavar="cold|warm", help="Flush before each call. Default: cold on a GPU.")
    ] = None,
    timeout: Timeout = 600,
    seed: Seed = 0,
    python: Pythons = None,
    import_path: ImportPaths = None,
    **axes: Any,
) -> None:
    """Check each backend on each case, time the right ones, and rank them."""
    from attnbench.cli.common import Common
    from attnbench.cli.compare import Comparison

    common = Common(device, gpu, timeout, seed, python or [], import_path or [])
    comparison = Comparison(common, scenario, parse_options(axes), backend or [], all_variants, load, cache)
    raise typer.Exit(comparison.show_plan() if dry_run else comparison.run(out, resume, overwrite, require_gates))


@app.command()
@with_case_options
def check(
    targets: Annotated[
        list[str] | None, Argument(metavar="[BACKEND|FILE.py]...", help="Names may be globs. Default: all built-ins.")
    ] = None,
    backend: Annotated[list[str] | None, Option(metavar="NAME|FILE.py", help="The same, as for compare.")] = None,
    device: Device = None,
    gpu: Gpu = None,
    timeout: Timeout = 600,
    seed: Seed = 0,
    python: Pythons = None,
    import_path: ImportPaths = None,
    **axes: Any,
) -> None:
    """Run the conformance suite. Nothing is timed; the case options narrow it."""
    from attnbench.cli.check import run_check
    from attnbench.cli.common import Common

    common = Common(device, gpu, timeout, seed, python or [], import_path or [])
    raise typer.Exit(run_check(common, [*(targets or []), *(backend or [])], parse_options(axes)))


@app.command(name="list")
def list_builtins() -> None:
    """Show the built-in backends, scenarios and masks."""
    from attnbench.cli.listing import print_builtins

    print_builtins()
