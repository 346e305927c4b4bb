"""The parts of the API that go around a user's program. Each imports what it needs only when it is called."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

    from attnbench.integrations.rerouting import Rerouting


@contextlib.contextmanager
def record(path: str | os.PathLike[str], *, overwrite: bool = False) -> Iterator[None]:
    """Record the attention calls within the block, as a workload for `compare(shapes=path)`.

    The program's results do not change, and no tensor is stored. Unsupported calls get a warning when the
    block ends. Under torchrun, only rank 0 records. An earlier recording at `path` is replaced. Any other file there
    raises ValueError, unless `overwrite` is set.
    """
    from attnbench.integrations.recording.session import Recording, is_recording_rank
    from attnbench.integrations.recording.workload_file import is_recording, omissions

    if not is_recording_rank():
        yield
        return
    recording = Recording(file := Path(path).expanduser().absolute())
    try:
        if file.exists() and not (overwrite or is_recording(file)):
            raise ValueError(f"{path} exists, and is not a recording. Name another file, or pass overwrite=True.")
        file.parent.mkdir(parents=True, exist_ok=True)
        recording.save()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}. Name another file.") from None
    try:
        with recording.hooked():
            yield
    finally:
        recording.finish()
    for omission in omissions(recording.recorder):
        warnings.warn(f"attnbench.record: {omission}", stacklevel=3)


@contextlib.contextmanager
def apply(results: str | os.PathLike[str] | DataFrame) -> Iterator[Rerouting]:
    """Send each call of PyTorch's SDPA within the block to the backend that clearly won its case in `results`.

    The first call of each kind is checked against float64, and raises `WrongResult` if it is wrong. Any other call runs
    as before. Yields an object that tells what was rerouted: print it, or read its `calls`. Bad input raises
    ValueError.
    """
    from attnbench.analysis.answer.routes import routes_of
    from attnbench.integrations.observing import observed
    from attnbench.integrations.rerouting import Rerouting
    from attnbench.ui.api.winners import load_winner, summary_of

    try:
        routes = routes_of(summary_of(results))
    except InputError as error:
        raise ValueError(str(error)) from None
    if any(route.winners and not route.has_baseline for route in routes):
        warning = "the results lack SDPA's own time in some cases, so a winner there may be slower than SDPA"
        warnings.warn(f"attnbench.apply: {warning}. Add torch-sdpa to the comparison.", stacklevel=3)
    rerouting = Rerouting(routes, load_winner)
    with observed(rerouting) if any(route.winners for route in routes) else contextlib.nullcontext():
        yield rerouting
