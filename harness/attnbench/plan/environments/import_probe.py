"""A script that prints, as JSON, where the interpreter that runs it finds modules. It imports none of them."""

import contextlib
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


def local_installs() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the metadata folder of each distribution that was installed from a folder, and pip's record of that."""
    for file in (file for folder in sys.path for file in Path(folder).glob("*.dist-info/direct_url.json")):
        with contextlib.suppress(OSError, ValueError):
            if "dir_info" in (origin := json.loads(file.read_bytes())):
                yield file.parent, origin


def copied_modules() -> dict[str, str]:
    """Returns the project folder from which each module was copied, as by `pip install .`."""
    projects: dict[str, str] = {}
    for metadata, origin in local_installs():
        with contextlib.suppress(OSError, ValueError):
            names = (line.partition("/")[0].partition(".")[0] for line in (metadata / "RECORD").read_text().split())
            projects |= dict.fromkeys(filter(str.isidentifier, names), unquote(urlsplit(origin["url"]).path))
    return projects


def editable_modules() -> dict[str, list[str]]:
    """Returns the places of editable installs, which often have an import hook and no entry in `sys.path`."""
    names = []
    for metadata, origin in local_installs():
        if origin["dir_info"].get("editable"):
            names.append(metadata.name.partition("-")[0])
            with contextlib.suppress(OSError, ValueError):
                names += (metadata / "top_level.txt").read_text().split()
    specs = filter(None, map(importlib.util.find_spec, filter(str.isidentifier, names)))
    # The origin counts too, since a build backend may give a package search locations that are not folders.
    return {spec.name: [*(spec.submodule_search_locations or ()), spec.origin or ""] for spec in specs}


if __name__ == "__main__":
    print("\n" + json.dumps([sys.path, editable_modules(), copied_modules()]))
