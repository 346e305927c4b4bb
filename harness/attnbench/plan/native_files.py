"""The C, C++ and CUDA files that a plugin builds, found by the names that its source mentions."""

import os
import re
from pathlib import Path

from attnbench.imports import read_file

_SUFFIXES = "cu|cuh|ptx|c|cc|cpp|cxx|h|hpp|inl"
# In quotes, as in a list of sources, a glob or an #include.
_MENTION = re.compile(rf"""(?<![\w*./+-])([\w*./+-]+\.(?:{_SUFFIXES}))["']""".encode())
_DEEPEST = 3  # a name may be joined to folders, as in Path(__file__).parent / "csrc" / "mine.cu"


def native_files(sources: dict[Path, bytes]) -> dict[Path, bytes]:
    """Returns the files and their included headers, in an order that is independent of the plugin's folder."""
    found: dict[Path, bytes] = {}
    pending = [(path.parent, path.parent, source) for path, source in sources.items()]
    while pending:
        root, folder, source = pending.pop(0)
        for name in dict.fromkeys(map(os.fsdecode, _MENTION.findall(source))):
            for file in _matches(name, folder) or _matches(name, root):
                if file not in found:
                    found[file] = read_file(file)
                    pending.append((root, file.parent, found[file]))
    return found


def _matches(name: str, folder: Path) -> list[Path]:
    """The nearest: at that very place, or else in a folder below."""
    if Path(name).is_absolute() and Path(name).is_file():
        return _readable([Path(name)])
    pattern = re.sub(r"\*{2,}(?!/)", "*", name.lstrip("/"))
    levels = (_readable(sorted(folder.glob("*/" * depth + pattern))) for depth in range(_DEEPEST))
    return next(filter(None, levels), [])


def _readable(files: list[Path]) -> list[Path]:
    return [file.resolve() for file in files if file.is_file() and os.access(file, os.R_OK)]
