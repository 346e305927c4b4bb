"""Which builds of the libraries a driver and its GPU can run."""

import os
import sys

from attnbench.errors import InputError
from attnbench.runtime.devices.base import Builds

VARIABLE = "ATTNBENCH_CUDA"
_BUILDS = {  # newest first
    "13": Builds(extra="cuda", worker_requirements=("cupti-python",) if sys.version_info < (3, 14) else ()),
    "12": Builds(
        extra="cuda12",
        worker_requirements=("cupti-python<13; python_version < '3.13' and platform_machine == 'x86_64'",),
        constraints=("torch<2.10",),  # as in pyproject.toml, which says why
        renamed_extras=(("cuda13", "cuda12"), ("cu13", "cu12")),
    ),
}
_OLDEST_CAPABILITY = {"13": (7, 5), "12": (7, 0)}


def builds_for(name: str, driver_cuda: int | None, capability: tuple[int, int] | None) -> Builds:
    """The newest that fit, unless the user has chosen. Nothing is known of a GPU on another machine."""
    chosen = os.environ.get(VARIABLE)
    if chosen and chosen not in _BUILDS:
        raise InputError(f"there are no builds for CUDA {chosen!r}. Set {VARIABLE}, or make's CUDA, to 12 or 13.")
    obstacle = ""
    for version in [chosen] if chosen else _BUILDS:
        oldest = _OLDEST_CAPABILITY[version]
        if capability and capability < oldest:
            obstacle = (
                f"{name} has compute capability {capability[0]}.{capability[1]}, and the CUDA {version} builds need "
                f"{oldest[0]}.{oldest[1]}. Use a newer GPU"
            )
        elif driver_cuda and driver_cuda < int(version):
            obstacle = f"the driver runs CUDA {driver_cuda} at most, and the builds need {version}. Upgrade it"
        else:
            return _BUILDS[version]
    remedy = (
        f"leave {VARIABLE} and make's CUDA unset" if chosen else "bring libraries that fit, with PYTHON= or --python"
    )
    return Builds(extra="", obstacle=f"{obstacle}, or {remedy}.")
