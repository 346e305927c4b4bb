"""`attnbench list`."""

from attnbench.grouping import grouped
from attnbench.plan.backends import all_backends
from attnbench.plan.builtin import builtin_scenarios
from attnbench.plan.discovery import BUILT_IN
from attnbench.plan.scenario import description_of
from attnbench.problem.masks import KINDS as MASK_KINDS
from attnbench.results.columns import plain_text
from attnbench.runtime.devices import KINDS as DEVICE_KINDS
from attnbench.ui.terminal.console import console, plain_table, show


def print_everything() -> None:
    backends = plain_table("backend", "devices", "what it is", "options")
    for name, alike in grouped(all_backends(), lambda backend: backend.name).items():
        for backend in alike:
            found = backend.found
            remarks = [
                found.problem or backend.source.description,
                found.origin != BUILT_IN and f"From {found.origin}.",
                len(alike) > 1 and f"Its name clashes, so rename one: {found.path}",
            ]
            devices = filter(backend.runs_on, DEVICE_KINDS)
            cells = [[name], devices, filter(None, remarks), backend.source.options or ()]
            backends.add_row(*(plain_text(" ".join(words)) for words in cells))  # type: ignore[arg-type]
    scenarios = plain_table("scenario", "what it asks")
    for name, path in builtin_scenarios().items():
        scenarios.add_row(name, description_of(path))
    masks = plain_table("mask")
    for kind, mask in MASK_KINDS.items():
        masks.add_row(kind + mask._usage)
    out = console()
    for table in (backends, scenarios):
        show(out, table)
        out.print()
    show(out, masks)
