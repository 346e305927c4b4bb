"""attnbench from Python. Workers import this too, so each function imports what it needs only when it is called."""

from __future__ import annotations

import contextlib
import os
import warnings
import zlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench.errors import InputError
from attnbench.plan.options import COMMON_OPTIONS, OPTIONS
from attnbench.ui.api.arguments import Backend, Backends, with_run_options

if TYPE_CHECKING:
    from pandas import DataFrame


@with_run_options(OPTIONS)
def compare(
    backends: Backends = (),
    *,
    scenario: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **given: Any,
) -> DataFrame:
    """Check and time backends, as `attnbench compare` does, and return its rows.

    A backend is a name, a glob, a plugin file or a function, and each runs in a process of its own. The rows are saved
    too, at `.attrs["path"]`. Each property of a case is a keyword, and takes one value or several. Bad input raises
    ValueError.
    """
    from attnbench.paths import new_run_path
    from attnbench.results.destination import check_output
    from attnbench.run.comparison import Comparison
    from attnbench.ui.api.conversion import frame, request_from
    from attnbench.ui.terminal.progress import Display

    with _as_value_error():
        request = request_from(backends, given, OPTIONS, scenario=None if scenario is None else os.fspath(scenario))
        comparison = Comparison(request, Display())
        chosen = Path(out).expanduser() if out else None
        check_output(chosen, resume, overwrite)
        path = chosen or new_run_path(comparison.scenario.name)
        table = frame(comparison.measure(path, resume))
    table.attrs["path"] = str(path)
    return table


@with_run_options(COMMON_OPTIONS)
def check(backends: Backends, *, topic: str | Sequence[str] = (), fail_fast: bool = False, **given: Any) -> int:
    """Run the conformance suite, as `attnbench check` does, and return how many cases passed.

    Raises AssertionError, with the reasons, if a case fails or a backend passes none. `topic` runs only those lines of
    the suite's table, and `fail_fast` stops at the first failure. Bad input raises ValueError.
    """
    __tracebackhide__ = True  # pytest then shows the author's line, and not ours
    import shutil
    import tempfile

    from attnbench.run.conformance.examination import Examination
    from attnbench.ui.api.conversion import listed, request_from
    from attnbench.ui.terminal.conformance import complaints
    from attnbench.ui.terminal.progress import Display

    with _as_value_error():
        examination = Examination(request_from(backends, given, COMMON_OPTIONS), 0, listed(topic), fail_fast)
    logs = Path(tempfile.mkdtemp(prefix="attnbench-", suffix=".logs"))
    examination.run(logs, Display(log_rows=False))
    if found := complaints(examination.outcomes, examination.smallest_failures):
        raise AssertionError("\n".join([*found, f"Logs: {logs}"]))
    shutil.rmtree(logs)
    return examination.passed


@with_run_options(COMMON_OPTIONS)
def check_tests(backend: Backend, *, xfail: Mapping[str, str] | None = None, **given: Any) -> Callable[..., None]:
    """Return the conformance suite as a pytest test for each topic: `test_kernel = attnbench.check_tests("mine.py")`.

    `xfail` gives the reason for each topic that is known to fail. A topic that the backend does not support is skipped.
    Bad input raises ValueError.
    """
    from attnbench.ui.api.conversion import request_from
    from attnbench.ui.api.topic_tests import topic_test

    with _as_value_error():
        if not isinstance(xfail or {}, Mapping):
            raise InputError(f"xfail is {xfail!r}. Give a dict, such as {{'float16': 'it overflows'}}.")
        return topic_test(request_from(backend, given, COMMON_OPTIONS), xfail or {})


def load(*paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> DataFrame:
    """The rows of result files, however a spreadsheet has saved them. A file that cannot be read raises ValueError."""
    from attnbench.results.reader import read_files
    from attnbench.ui.api.conversion import frame, listed

    with _as_value_error():
        if not (files := [Path(path).expanduser() for given in paths for path in listed(given)]):
            raise InputError("there is no file to load. Give at least one.")
        return frame(read_files(files))


@contextlib.contextmanager
def capture(
    folder: str | os.PathLike[str], *, calls: Container[int] | None = None, limit_mib: float = 1024
) -> Iterator[list[Path]]:
    """Save the q, k and v of each call of PyTorch's SDPA within the block, for `compare(inputs=folder)`.

    `calls` chooses among them by number, from 0. The program's results do not change. Whatever is left out, such as a
    call that would pass `limit_mib` in all, gets a warning when the block ends. Yields the list of the files saved. A
    folder that already holds inputs raises ValueError.
    """
    from attnbench.integrations.capture import CaptureFolder, SdpaCapture
    from attnbench.integrations.observing import observed

    with _as_value_error():
        if not isinstance(calls, Container | None) or isinstance(calls, str):
            raise InputError(f"calls is {calls!r}. Give the numbers of the calls, such as [0, 5] or range(10).")
        opened = CaptureFolder(Path(folder).expanduser(), limit_mib)
    with observed(listener := SdpaCapture(opened, calls)):
        yield opened.saved
    for omission in listener.omissions():
        warnings.warn(f"attnbench.capture {omission}", stacklevel=3)


def register(backend: Backend, *, device: str | None = None, **options: Any) -> str:
    """Make a torch backend, plugin file or function an attention of transformers, and return its `attn_implementation`.

    It runs in this process, and `options` go to its `prepare`. The first call of each kind is checked against float64,
    and raises `WrongResult` if it is wrong. A call that it cannot serve raises `Unsupported`. Bad input raises
    ValueError.
    """
    from attnbench.integrations.judging import CallJudge
    from attnbench.integrations.register import CheckedPlugin, attention_of
    from attnbench.integrations.transformers_interface import add_implementation
    from attnbench.runtime.devices import find_device
    from attnbench.ui.api.local_plugins import local_plugin

    with _as_value_error():
        chosen = local_plugin(backend, options)
        plugin = CheckedPlugin(chosen.name, chosen.load, options, find_device(device).kind, CallJudge())
    # transformers treats a name with "flash", "sdpa" or the like in it as one of its own.
    name = f"attnbench_{zlib.crc32(repr((chosen.origin, options)).encode()):08x}"
    add_implementation(name, attention_of(plugin))
    return name


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from None
