"""Tells the two kinds of trace apart, and opens them."""

import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from attnbench.errors import InputError, located
from attnbench.plan.options import SourceOptions
from attnbench.plan.traces.profiler import read_profiler_trace
from attnbench.plan.traces.serving import workload_of_log
from attnbench.plan.workload import Workload
from attnbench.text import require_size

MOST_BYTES = 32 << 30
_HEAD = 1 << 16
_OF_THE_PROFILER = re.compile(r'"(traceEvents|schemaVersion|ph)"\s*:')


def read_trace(path: Path, options: SourceOptions, device_kind: str, default_dtype: str, seed: int) -> Workload:
    with located(f"--trace {path}"), _opened(path) as file:
        is_of_the_profiler = _OF_THE_PROFILER.search(file.read(_HEAD))
        file.seek(0)
        if not is_of_the_profiler:
            entries, remarks = workload_of_log(file, options, device_kind, default_dtype, seed)
        elif options.model is not None or options.token_budget is not None:
            raise InputError("a profiler trace has its own shapes. Remove --model and --token-budget.")
        else:
            entries, remarks = read_profiler_trace(file, options.overrides, MOST_BYTES)
        name = path.name.partition(".")[0]
        return Workload.added_up(name, entries, [f"Read {path}:", *(f"  {remark}" for remark in remarks)])


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    """Opens the file as text, whether or not it is gzipped."""
    require_size(path, MOST_BYTES)
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is not a plain file. Give one file.")
        with path.open("rb") as raw:
            data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            encoding = "utf-16" if data.peek(2).startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
            yield io.TextIOWrapper(data, encoding, errors="replace")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("its gzip data is damaged or cut short. Copy or export it again.") from None
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from None
