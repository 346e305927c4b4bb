"""For `make`: print the extra to install, or refuse before anything is downloaded."""

import argparse
import os
import sys

from attnbench.errors import InputError
from attnbench.runtime.devices import find_device, stand_ins
from attnbench.runtime.devices.cuda.builds import VARIABLE


def extra_to_install(venv: str, installed: str, gpu: str | None, device: str | None, slurm: bool) -> str:
    for_gpus = installed not in ("", "cpu")
    here = find_device(gpu=None if slurm else gpu)
    if here.kind != "cpu":
        builds = here.builds
    elif os.environ.get(VARIABLE):  # a login node, told what the others have
        builds = stand_ins(None, None)[0].builds
    elif for_gpus:
        return installed
    elif slurm and stand_ins(device, gpu)[0].kind != "cpu":
        raise InputError(
            "there is no GPU here to tell what the nodes need. Add CUDA=13 if their driver is 580 or newer, "
            "and else CUDA=12."
        )
    else:
        builds = here.builds
    if builds.obstacle:
        raise InputError(builds.obstacle)
    if for_gpus and installed != builds.extra:  # the two versions' packages overwrite each other's files
        raise InputError(f"{venv} has builds for another CUDA version. Remove it, or add VENV={venv}-{builds.extra}.")
    return builds.extra


parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
parser.add_argument("venv")
parser.add_argument("--installed", default="")
for option in ("--gpu", "--device"):
    parser.add_argument(option, nargs="?")
parser.add_argument("--slurm", action="store_true")
try:
    print(extra_to_install(**vars(parser.parse_known_args()[0])))
except InputError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
