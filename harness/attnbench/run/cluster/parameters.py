"""From `--sbatch KEY=VALUE` to the parameters of a job."""

import re
from collections.abc import Sequence

from attnbench.errors import InputError, located
from attnbench.results.columns import plain_text
from attnbench.runtime.devices.base import Device

Parameters = dict[str, str | bool]  # True for a flag without a value

_CORES_FOR_A_CARD = 8  # backends compile side by side
# With these, the jobs or their files would not be where they are looked for.
_OURS = (
    "array", "chdir", "clusters", "error", "help", "no-requeue", "open-mode", "output", "parsable", "quiet", "requeue",
    "signal", "test-only", "usage", "version", "wait", "wrap",
)  # fmt: skip
_ASK_FOR_CARDS = {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"}


def job_parameters(settings: Sequence[str], devices: list[Device]) -> Parameters:
    given = dict(map(_parse, settings))
    on_cards = devices[0].kind != "cpu"
    # Slurm's own requeueing is off, so that a stopped job is tried again in one way, and not for ever.
    usual: Parameters = {"job-name": "attnbench", "no-requeue": True}
    if "cpus-per-gpu" not in given:
        usual["cpus-per-task"] = str(len(devices) * (_CORES_FOR_A_CARD if on_cards else 1))
    if on_cards and not _ASK_FOR_CARDS & given.keys():
        usual["gres"] = f"gpu:{1 + max(device.index for device in devices)}"
    return usual | given


def _parse(setting: str) -> tuple[str, str | bool]:
    with located(f"--sbatch {setting}"):
        key, equals, value = setting.partition("=")
        key = key.removeprefix("--").replace("_", "-")
        if not re.fullmatch("[a-z][a-z0-9-]+", key) or (equals and not value):
            raise InputError("write it as KEY=VALUE, or KEY alone, with a long option of sbatch: partition=gpu.")
        if plain_text(value) != value or "\\" in value:
            raise InputError("a job script cannot hold a backslash, a line break or the like here. Remove it.")
        if any(name.startswith(key) for name in _OURS):  # sbatch takes abbreviations
            raise InputError("attnbench needs this option as it is, to follow its jobs. Leave it out.")
    return key, value or True
