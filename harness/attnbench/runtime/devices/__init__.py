"""Devices. A kind is a module here, and its name in `KINDS`.

The module has `DEVICE`, its subclass of `Device`; `discover` and `why_absent` for the coordinator; and `open_runtime`
for workers.

Finding a device needs only the standard library, so that `make` can refuse the wrong GPU before it installs anything.
"""

import importlib
import re
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from attnbench.errors import InputError, unknown
from attnbench.runtime.devices.base import Device, Runtime

KINDS = ("cuda", "cpu")  # best first
DEVICE_METAVAR = f"{'|'.join(sorted(KINDS))}[:N]"


def device_class(kind: str) -> type[Device]:
    """What holds for every device of a kind, such as its usual dtype and default cache. None needs to be present."""
    return _module(kind).DEVICE


def find_device(spelling: str | None = None, gpu: str | None = None) -> Device:
    """The device that `--device` and `--gpu` ask for."""
    kind, index = (None, None) if spelling is None else _parse(spelling)
    present = [device for each in ([kind] if kind else KINDS) for device in _module(each).discover()]
    if kind == "cpu" and index:  # any number names the one processor; `find_devices` gives each its share of the cores
        present = [replace(device, index=index) for device in present]
    for device in present:
        if index in (None, device.index) and (gpu is None or is_model(device, gpu)):
            return device
    asked = " ".join(f"--{flag} {value}" for flag, value in (("device", spelling), ("gpu", gpu)) if value is not None)
    gpus = [f"{device.name} ({device})" for device in present if device.kind != "cpu" or spelling]
    remedy = "Name a device that is here" if gpus else f"Check {device_class(kind or KINDS[0]).troubleshooting}"
    raise InputError(f"{asked}: found {', '.join(gpus) or 'no GPU'}. {remedy}, or leave the option out.")


def find_devices(spelling: str | None, gpu: str | None) -> list[Device]:
    """One, a comma list, or `all` of the best kind. Each gets its own cores, so that none disturbs another's clock."""
    if spelling is None:
        return [find_device(None, gpu)]
    if _is_all(spelling):
        best = find_device(None, gpu)
        devices = [device for device in _module(best.kind).discover() if gpu is None or is_model(device, gpu)]
    else:
        devices = [find_device(name, gpu) for name in _names(spelling)]
    if len(devices) == 1:
        return devices
    if len(set(map(str, devices))) < len(devices):  # --gpu may lead a bare `cuda` to any GPU
        raise _not_a_list(spelling)
    cores = sorted(devices[0].cores, key=_place)
    if not (each := len(cores) // len(devices)):
        raise InputError(f"--device {spelling}: each needs a core, and there are {len(cores)}. Name fewer devices.")
    return [device.with_cores(tuple(cores[n * each : (n + 1) * each])) for n, device in enumerate(devices)]


def stand_ins(spelling: str | None, gpu: str | None) -> list[Device]:
    """Returns placeholder devices, to plan a run on another machine.

    Only their kind and index are real, and they are GPUs unless a CPU is asked for.
    """
    names = [KINDS[0]] if spelling is None or _is_all(spelling) else _names(spelling)
    kind = _parse(names[0])[0]
    if kind == "cpu" and gpu is not None:
        raise InputError(f"--gpu {gpu} asks for a GPU, and --device {spelling} for none. Leave one out.")
    make = device_class(kind)
    return [make(index=_parse(name)[1] or 0, name=gpu or kind, vendor="", memory_bytes=0) for name in names]


def absences() -> dict[str, str]:
    """Returns the reason why each missing kind of device was not found."""
    return {kind: why for kind in KINDS if (why := _module(kind).why_absent())}


def is_model(device: Device, model: str) -> bool:
    """Whole words are matched, so that a10 is not an A100, nor h200 a GH200. They may run together, as in rtx4090."""
    wanted, words = set(_words(model)), _words(f"{device.name} {device.form_factor}")
    runs = {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
    return device.kind != "cpu" and bool(wanted) and wanted <= runs


def open_runtime(kind: str) -> Runtime:
    return _module(kind).open_runtime()


def _is_all(spelling: str) -> bool:
    return spelling.strip().lower() == "all"


def _names(spelling: str) -> list[str]:
    names = spelling.split(",")
    parsed = [_parse(name) for name in names]
    if len({kind for kind, _ in parsed}) > 1 or len({index or 0 for _, index in parsed}) < len(names):
        raise _not_a_list(spelling)
    return names


def _not_a_list(spelling: str) -> InputError:
    return InputError(f"--device {spelling}: name different devices of one kind, such as cuda:0,cuda:1.")


def _parse(name: str) -> tuple[str, int | None]:
    kind, colon, number = name.strip().lower().partition(":")
    if kind not in KINDS:
        raise unknown("device", name, KINDS)
    if colon and not re.fullmatch("[0-9]{1,9}", number):
        raise InputError(f"--device {name}: write it as {kind} or {kind}:N.")
    return kind, int(number) if colon else None


def _place(core: int) -> tuple[int, ...]:
    """Linux numbers the threads of one physical core far apart, and they should go to the same device."""
    topology = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
    try:
        return tuple(int((topology / name).read_text()) for name in ("physical_package_id", "core_id"))
    except (OSError, ValueError):
        return ()


def _words(text: str) -> list[str]:
    return re.findall("[a-z0-9]+", text.lower())


def _module(kind: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{kind}")
