"""The user's own libraries that a plugin can reach, which no version number describes.

A package counts whole, with its compiled extensions. That covers its relative, lazy and computed imports. Its files are
scanned with regular expressions, because parsing a checkout as large as PyTorch takes many seconds.
"""

import contextlib
import fnmatch
import functools
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from attnbench.imports import reachable
from attnbench.plan.environments.search_path import SearchPath

_NATIVE_SOURCE = "cu|cuh|ptx|c|cc|cpp|cxx|h|hpp|inl"
_CODE_FILE = re.compile(rf".*\.(py|so(\.\d+)*|dylib|cubin|fatbin|jinja|{_NATIVE_SOURCE})")
_IMPORT = re.compile(r"[\n;:][ \t]*(?:from[ \t]+(\w+)[\w.]*[\s\\]+import\b|import[ \t]+((?:[\w., \t]|\\\n)+))")
# The groups are the literal start of the module's name, and the rest of the arguments.
_IMPORT_CALL = re.compile(r"""(?:import_module|__import__|resolve_name)\(\s*(?:f?["'](\w*))?([^)]*)""")
_LOADS_A_FILE = re.compile(r"spec_from_file_location|run_path|SourceFileLoader|exec\(|CDLL|LoadLibrary|load_library")
_CHANGES_PATH = re.compile(
    r"sys\.path(\.(insert|append|extend)|\s*\+?=|\[)|addsitedir|from sys import .*\bpath\b|import sys as "
)
_QUOTED = re.compile(r"""["'}]([\w./~+:-]{1,200})["']""")
_SETTLED_S = 2  # until then, a second edit could leave the file's timestamps as they are


@dataclass(frozen=True)
class _Scan:
    digest: bytes = b""
    modules: tuple[str, ...] = ()  # top-level names, or globs where a name is computed
    files: tuple[Path, ...] = ()  # that it loads by their paths
    folders: tuple[str, ...] = ()  # that it may add to sys.path


def own_code(plugin_files: list[Path], search_path: SearchPath) -> dict[Path, bytes]:
    """Returns a digest of each further file that a plugin's files reach. The first of those is the plugin itself."""
    scan = functools.cache(_scan)
    added = dict.fromkeys(folder for file in plugin_files for folder in scan(file).folders)
    usual = SearchPath([*search_path.folders, str(plugin_files[0].parent)], search_path.editable)
    paths = [usual, *(SearchPath([folder]) for folder in added)]

    @functools.cache
    def places_of(pattern: str) -> list[Path]:
        return [
            place
            for path in paths
            for name in (fnmatch.filter(path.names(), pattern) if "*" in pattern else [pattern])
            if name != "attnbench" and name not in sys.stdlib_module_names
            for place in path.own_places(name)
        ]

    def needs(path: Path) -> list[Path]:
        if path.is_dir():
            return list(_code_in(path))
        return [*scan(path).files, *(place for pattern in scan(path).modules for place in places_of(pattern))]

    reached = reachable(plugin_files, needs)
    known = set(plugin_files)
    return {path: scan(path).digest for path in reached if path not in known and not path.is_dir()}


def digest_of(file: Path) -> str:
    """It is empty if the file cannot be read."""
    return _scan(file).digest.hex()


def _code_in(package: Path) -> Iterator[Path]:
    seen = set()
    for folder, subfolders, names in os.walk(package, followlinks=True):
        real = os.path.realpath(folder)
        # A folder with a build.ninja is where a library compiles its kernels while it runs.
        if real in seen or "build.ninja" in names:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__pycache__")))
        yield from (Path(folder, name) for name in sorted(names) if _CODE_FILE.fullmatch(name) and name[0] != ".")


def _scan(file: Path) -> _Scan:
    """Reads the file only if it has changed, since this runs for every row."""
    with contextlib.suppress(OSError):  # what cannot be read cannot run either
        if file.is_file():
            status = file.stat()
            read = _read if time.time() - status.st_ctime > _SETTLED_S else _read.__wrapped__
            return read(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return _Scan()


@functools.cache
def _read(file: Path, version: tuple[int, ...]) -> _Scan:
    with file.open("rb") as stream:
        digest = file.name.encode(errors="replace") + hashlib.file_digest(stream, "sha256").digest()
    if file.suffix != ".py":
        return _Scan(digest)
    text = "\n" + file.read_text("utf-8-sig", "replace")
    loads, changes_path = _LOADS_A_FILE.search(text), _CHANGES_PATH.search(text)
    quoted = _QUOTED.findall(text) if loads or changes_path else []
    places = _named_places(file, quoted) if quoted or changes_path else []
    # A file that names C or CUDA sources builds its binaries itself, and may do so anew in each worker.
    builds = any(re.search(rf"\.({_NATIVE_SOURCE})$", word) for word in quoted)
    files = [path for path in places if loads and _CODE_FILE.fullmatch(path.name) and path.is_file()]
    return _Scan(
        digest,
        tuple(sorted(set(_modules(text, in_package=file.with_name("__init__.py").exists())))),
        tuple(path for path in files if path.suffix == ".py" or not builds),
        tuple(str(path) for path in places if changes_path and path.is_dir()),
    )


def _modules(text: str, in_package: bool) -> Iterator[str]:
    for source, listed in _IMPORT.findall(text):
        yield from re.findall(r"(?:^|,)[\s\\]*(\w+)", source or listed)
    for start, rest in _IMPORT_CALL.findall(text):
        if start:
            yield start if re.match(r"""\.|["']\s*(,|$)""", rest) else f"{start}*"
        elif in_package:  # it most likely imports its own submodules, or one that a table in the file names
            yield from filter(str.isidentifier, (re.split("[.:]", word)[0] for word in _QUOTED.findall(text)))
        else:
            yield "*"


def _named_places(file: Path, quoted: list[str]) -> list[Path]:
    """Returns what exists of the paths that its strings can spell, as in `Path(__file__).parents[1] / "lib"`."""
    found = dict.fromkeys([*file.absolute().parents[:3], Path.cwd()])
    for word in dict.fromkeys(quoted):
        spellings = os.path.expanduser(word), word.lstrip("/")  # noqa: PTH111 (the second follows a field of an f-string)
        paths = [os.path.normpath(folder / spelling) for folder in found for spelling in spellings]
        found |= dict.fromkeys(map(Path, filter(os.path.exists, paths)))
    return list(found)
