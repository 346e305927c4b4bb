"""A record, among a run's logs, of the user's files that its workers loaded.

A plugin's digest comes from reading its source, which cannot follow a computed path. This record lets `--resume` notice
an edit there too.
"""

import contextlib
import json
from pathlib import Path

from attnbench.plan.own_code import digest_of

_FILE = "loaded.jsonl"


def record_loaded(logs: Path, backend: str, files: list[str]) -> None:
    if lines := [json.dumps([backend, file, digest_of(Path(file))]) + "\n" for file in files]:
        with contextlib.suppress(OSError), (logs / _FILE).open("a") as record:  # the result file reports a full disk
            record.write("".join(lines))


def forget_loaded(logs: Path) -> None:
    (logs / _FILE).unlink(missing_ok=True)


def edited_files(logs: Path) -> dict[str, str]:
    """Returns a file for each backend that has loaded one which differs now. A compiler may have deleted its own."""
    digests = {}
    with contextlib.suppress(OSError, ValueError), (logs / _FILE).open() as record:  # a crash may have torn its end
        for backend, file, digest in map(json.loads, record):
            digests[backend, file] = digest
    return {backend: file for (backend, file), digest in digests.items() if digest_of(Path(file)) not in (digest, "")}
