"""The releases that a run compared, in one line."""

import re
from collections.abc import Iterable

from attnbench.grouping import grouped

# They come with the libraries that matter, and seldom explain a time. The column `versions` has them too.
_INCIDENTAL = re.compile(r"numpy|jaxlib|absl-py|einops|nvidia-cuda-.*")


def versions_line(cells: Iterable[str | None]) -> str:
    """Takes cells of the column `versions`. Returns an empty string if they are all empty."""
    found: set[tuple[str, str]] = set()
    for cell in set(filter(None, cells)):
        pairs = [(name, version) for name, _, version in (word.partition("=") for word in cell.split())]
        found.update([pair for pair in pairs if not _INCIDENTAL.fullmatch(pair[0])] or pairs)
    libraries = [
        f"{name} {' and '.join(_readable(*pair) for pair in own)}"
        for name, own in grouped(sorted(found), lambda pair: pair[0].replace("_", "-")).items()
    ]
    return f"Versions: {', '.join(libraries)}" if libraries else ""


def _readable(name: str, version: str) -> str:
    """cuDNN reports its version as one number: 91900 is 9.19.0."""
    parts = re.fullmatch(r"(\d+)(\d\d)(\d\d)", version) if name == "cudnn" and len(version) > 4 else None
    return ".".join(str(int(part)) for part in parts.groups()) if parts else version
