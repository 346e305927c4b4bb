"""`attnbench list`."""

from attnbench.grouping import grouped
from attnbench.operators.softmax.masks import KINDS as MASK_KINDS
from attnbench.plan.backends import all_backends
from attnbench.plan.builtin import builtin_scenarios
from attnbench.plan.discovery import BUILT_IN
from attnbench.plan.scenario import description_of
from attnbench.runtime.devices import KINDS as DEVICE_KINDS
from attnbench.ui.terminal.console import print_line, tabulate


def print_everything() -> None:
    backends = []
    for name, alike in grouped(all_backends(), lambda backend: backend.name).items():
        for backend in alike:
            found = backend.found
            remarks = [
                found.problem or backend.source.description,
                f"From {found.origin}." if found.origin != BUILT_IN else "",
                f"Its name clashes, so rename one: {found.path}" if len(alike) > 1 else "",
            ]
            devices = " ".join(filter(backend.runs_on, DEVICE_KINDS))
            backends.append((name, devices, " ".join(filter(None, remarks)), " ".join(backend.source.options or ())))
    tabulate(("backend", "devices", "what it is", "options"), backends)
    print_line()
    tabulate(("scenario", "what it asks"), [(name, description_of(path)) for name, path in builtin_scenarios().items()])
    print_line()
    tabulate(["mask"], [[kind + mask._usage] for kind, mask in MASK_KINDS.items()])
