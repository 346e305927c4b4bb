"""`attnbench list`."""

from attnbench.devices import KINDS as DEVICE_KINDS
from attnbench.masks import KINDS as MASK_KINDS
from attnbench.planning.backends import select_backends
from attnbench.planning.builtin import builtin_backends, builtin_scenarios
from attnbench.planning.scenario import read_scenario
from attnbench.reports.terminal import console, plain_table, show


def print_builtins() -> None:
    backends = plain_table("backend", "devices", "what it is", "options")
    for backend in select_backends(builtin_backends()):
        devices = " ".join(filter(backend.runs_on, DEVICE_KINDS))
        backends.add_row(backend.name, devices, backend.description, " ".join(backend.options or ()))
    scenarios = plain_table("scenario", "what it asks")
    for name, path in builtin_scenarios().items():
        scenarios.add_row(name, read_scenario(path).description)
    masks = plain_table("mask")
    for kind, mask in MASK_KINDS.items():
        masks.add_row(kind + mask._usage)
    out = console()
    for table in (backends, scenarios):
        show(out, table)
        out.print()
    show(out, masks)
