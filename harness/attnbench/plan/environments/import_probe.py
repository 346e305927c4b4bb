"""A script that prints, as JSON, where the interpreter that runs it finds modules. It imports none of them."""

import contextlib
import importlib.util
import json
import sys
from pathlib import Path


def editable_modules() -> dict[str, list[str]]:
    """Returns the places of editable installs, which often have an import hook and no entry in `sys.path`."""
    names = []
    for origin in (file for folder in sys.path for file in Path(folder).glob("*.dist-info/direct_url.json")):
        with contextlib.suppress(OSError, ValueError):
            if json.loads(origin.read_bytes()).get("dir_info", {}).get("editable"):
                names.append(origin.parent.name.partition("-")[0])
                names += origin.with_name("top_level.txt").read_text().split()
    specs = filter(None, map(importlib.util.find_spec, filter(str.isidentifier, names)))
    # The origin counts too, since a build backend may give a package search locations that are not folders.
    return {spec.name: [*(spec.submodule_search_locations or ()), spec.origin or ""] for spec in specs}


if __name__ == "__main__":
    print("\n" + json.dumps([sys.path, editable_modules()]))
