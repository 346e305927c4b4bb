"""`attnbench capture`."""

import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.errors import InputError, located
from attnbench.operators.registry import PROPERTIES
from attnbench.ui.cli import options

_MOST_TEXT_BYTES = 16 << 20


def command(
    model: Annotated[
        str, Argument(metavar="NAME|FOLDER", help="A transformers model that takes text, as a hub name or a folder.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, which gets one file for each layer.")],
    text: Annotated[
        Path | None, Option(metavar="FILE", help="The text to run the model on. Default: a built-in page of prose.")
    ] = None,
    layers: Annotated[
        str, Option(metavar="LIST", help="The layers to save, counted from 0. Default: five, spread evenly.")
    ] = "",
    tokens: Annotated[str, Option(metavar="N", help="Truncate the text to this many tokens.")] = "2k",
    dtype: options.ModelDtype = None,
    device: options.Device = None,
    limit_mib: Annotated[float, Option(min=0, metavar="N", help="Write at most this many MiB.")] = 1024,
) -> None:
    """Save a model's real q, k and v, for `compare --inputs`."""
    from attnbench.plan.model_configs.location import load_config
    from attnbench.run.model_run import require_transformers
    from attnbench.runtime.devices import find_device
    from attnbench.text import decode, read_bytes
    from attnbench.ui.terminal.console import print_line, say

    require_transformers()
    chosen, found = [word.strip() for word in layers.split(",") if word.strip()], find_device(device)
    if not all(word.isdecimal() and len(word) < 9 for word in chosen):
        raise InputError(f"--layers {layers}: give their numbers, such as 0,12,18.")
    with located("--tokens"):
        most = PROPERTIES["seq"].parse(tokens)
    prose = resources.files("attnbench.whole_model").joinpath("text.txt").read_text("utf-8")
    with located(f"--text {text}"):
        if text and not (prose := decode(read_bytes(text, _MOST_TEXT_BYTES))).strip():
            raise InputError("it is empty. Give a file with some text.")
    in_use = options.model_dtype(dtype, found.default_dtype)
    with located(model):
        load_config(model)  # before torch is imported, and with plainer errors than transformers has

    from attnbench.integrations.capture import CaptureFolder
    from attnbench.whole_model.activations import capture_model

    folder, source = CaptureFolder(out, limit_mib), options.model_source(model)
    with located(model):
        place = "cpu" if found.kind == "cpu" else str(found)
        length, count = capture_model(
            source, prose, folder, layers=list(map(int, chosen)), tokens=most, dtype=in_use, device=place
        )
    if not folder.saved:
        raise InputError(f"not one layer fits in --limit-mib {limit_mib:g}. Raise it, or give fewer --tokens.")
    if folder.skipped:
        say(f"warning: {folder.skipped} layers did not fit in --limit-mib {limit_mib:g}")
    print_line(f"Saved {len(folder.saved)} of {count} layers, for {length} tokens in {in_use}. Now run:")
    print_line(f"  attnbench compare --inputs {shlex.quote(str(out))}")
