"""From `--sbatch KEY=VALUE` to the parameters of a job."""

import os
import re
from collections.abc import Sequence

from attnbench.errors import InputError, located
from attnbench.results.columns import plain_text
from attnbench.runtime.devices.base import Device

Parameters = dict[str, str | bool]  # True for a flag without a value

_CORES_PER_GPU = 8  # backends compile side by side
# With these, the jobs or their files would not be where they are looked for.
_OURS = (
    "array", "chdir", "clusters", "error", "help", "no-requeue", "open-mode", "output", "parsable", "quiet", "requeue",
    "signal", "test-only", "usage", "version", "wait", "wrap",
)  # fmt: skip
_ASK_FOR_GPUS = {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"}
_RIVALS = (_ASK_FOR_GPUS, {"mem", "mem-per-cpu", "mem-per-gpu"}, {"cpus-per-task", "cpus-per-gpu"})
# The variables that are not named after their options.
_OPTION_OF = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_WAIT4SWITCH": "switches",
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
}


def job_parameters(settings: Sequence[str], devices: list[Device]) -> Parameters:
    given = dict(map(_parse, settings))
    on_gpus = devices[0].kind != "cpu"
    # Slurm's own requeueing is off, so that a stopped job is tried again in one way, and not for ever.
    usual: Parameters = {"job-name": "attnbench", "no-requeue": True}
    asked = given.keys() | _variables().values()
    if "cpus-per-gpu" not in asked:
        usual["cpus-per-task"] = str(len(devices) * (_CORES_PER_GPU if on_gpus else 1))
    if on_gpus and not _ASK_FOR_GPUS & asked:
        usual["gres"] = f"gpu:{1 + max(device.index for device in devices)}"
    return usual | given


def overruled_variables(settings: Sequence[str]) -> list[str]:
    """Returns the variables to hide from sbatch, because they would override --sbatch or our own options."""
    keys = dict(map(_parse, settings)).keys()
    settled = {*_OURS, *keys, *(option for rivals in _RIVALS if rivals & keys for option in rivals)}

    def is_abbreviated(option: str) -> bool:  # "part" is short for "partition", but "time" not for "time-min"
        return any(option.startswith(key) and not option.startswith(f"{key}-") for key in keys)

    return [name for name, option in _variables().items() if option in settled or is_abbreviated(option)]


def _variables() -> dict[str, str]:
    """The option that each of sbatch's variables in the environment stands for."""
    names = [name for name in os.environ if name.startswith("SBATCH_") or name in _OPTION_OF]
    return {name: _OPTION_OF.get(name, name.removeprefix("SBATCH_").lower().replace("_", "-")) for name in names}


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
