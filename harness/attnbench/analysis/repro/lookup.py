"""Finding the plugin of a row on this machine."""

from pathlib import Path

from attnbench.analysis.repro.command import backend_name
from attnbench.errors import InputError
from attnbench.plan.backends import Backend, select_backends
from attnbench.plan.discovery import discover
from attnbench.results.columns import Row


def backend_of(row: Row) -> Backend:
    name = backend_name(row)
    if row["plugin"]:
        if not Path(row["plugin"]).expanduser().is_file():
            raise InputError(f"the plugin {row['plugin']} is not here. Give PATH/{name}.py as the backend.")
        return select_backends([row["plugin"]])[0]
    if not (namesakes := [Backend(found) for found in discover().get(name, [])]):
        raise InputError(
            f"the plugin {name} is not here. Run this in the folder that holds backends/{name}.py, "
            f"install its package, or give PATH/{name}.py as the backend."
        )
    if same := [backend for backend in namesakes if backend.source.digest == row["plugin_digest"]]:
        namesakes = same[:1]
    if len(namesakes) > 1:
        paths = " and ".join(str(backend.path) for backend in namesakes)
        raise InputError(f"{paths} are named {name}, and none has the row's plugin_digest. Give one as the backend.")
    if problem := namesakes[0].found.problem:
        raise InputError(f"{problem}. Install that package again.")
    return namesakes[0]
