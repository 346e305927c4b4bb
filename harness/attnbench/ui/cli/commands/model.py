"""`attnbench model`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from attnbench.errors import InputError, located
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.options import COMMON_OPTIONS
from attnbench.problem.parsers import choice
from attnbench.ui.cli import options
from attnbench.whole_model.hub_kernels import is_hub_kernel


@options.with_run_options(COMMON_OPTIONS)
def command(
    model: Annotated[str, Argument(metavar="NAME|FOLDER|config.json", help="A decoder-only transformers model.")],
    backend: options.Backends = None,
    implementation: Annotated[
        list[str] | None,
        Option(
            metavar="LIST",
            help="The attn_implementation settings of transformers to compare, such as sdpa, eager or "
            "flex_attention. OWNER/NAME runs a kernel from the Hugging Face hub.",
        ),
    ] = None,
    workload: Annotated[
        str, Option(metavar="LIST", help="The steps to time: any of prefill, train and decode.")
    ] = "prefill,train,decode",
    seq: Annotated[str | None, Option(metavar="N", help="The sequence length. Default: 4k, or 256 on a CPU.")] = None,
    batch: Annotated[int, Option(min=1, metavar="N", help="The batch size.")] = 1,
    dtype: options.ModelDtype = None,
    layers: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of layers to build. Default: as many as fit in memory.")
    ] = None,
    weights: Annotated[
        bool, Option("--weights", help="Load the trained weights instead of using random ones.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Where to save the results. Default: a new file in results/runs/.")
    ] = None,
    overwrite: options.Overwrite = False,
    **given: Any,
) -> None:
    """Compare attention implementations inside a whole model."""
    from attnbench.paths import new_run_path
    from attnbench.plan.model_configs.location import load_config
    from attnbench.results.destination import check_output
    from attnbench.results.model_rows import WORKLOADS
    from attnbench.run.model_run import IMPLEMENTATIONS, ModelRun, require_transformers
    from attnbench.runtime.devices import find_device
    from attnbench.runtime.messages import ModelSpec
    from attnbench.ui.cli import INTERRUPTED
    from attnbench.ui.terminal.console import print_line, say
    from attnbench.ui.terminal.model import print_model
    from attnbench.ui.terminal.progress import Display

    require_transformers()
    request = options.request_from(given, backends=backend or ())
    found = find_device(request.device, request.gpu)
    workloads = _chosen("--workload", [workload], WORKLOADS)
    named = [word.strip() for text in implementation or [] for word in text.split(",")]
    implementations = _chosen("--implementation", [word for word in named if not is_hub_kernel(word)], IMPLEMENTATIONS)
    implementations += dict.fromkeys(filter(is_hub_kernel, named))
    with located("--seq"):
        if (tokens := PROPERTIES["seq"].parse(seq or (256 if found.kind == "cpu" else 4096))) < 2:
            raise InputError("a step needs at least 2 tokens.")
    if out and out.exists() and not overwrite:
        raise InputError(f"{out} exists. Add --overwrite to replace it.")
    check_output(out, False, overwrite)
    with located(model):
        name, config = load_config(model)
    source = options.model_source(model)
    spec = ModelSpec(
        config=config,
        weights=source if weights else None,
        layers=layers,
        dtype=options.model_dtype(dtype, found.default_dtype),
        batch=batch,
        seq=tokens,
        trains="train" in workloads,
        seed=request.seed,
    )
    run, path = ModelRun(name, spec, workloads, implementations, request, found), out or new_run_path("model")
    try:
        run.measure(path, Display())
    except KeyboardInterrupt:
        say(f"Interrupted, with {len(run.rows)} rows saved in {path}")
        raise typer.Exit(INTERRUPTED) from None
    print_line(f"Results: {path}")
    print_model(run.rows, source)
    raise typer.Exit(0 if any(row.step_ms for row in run.rows) else 1)


def _chosen(option: str, lists: list[str], choices: tuple[str, ...]) -> list[str]:
    with located(option):
        return list(dict.fromkeys(choice(*choices)(word) for text in lists for word in text.split(",")))
