"""Variants without a scenario: `--option` and `--tune`."""

import json
import re
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.plan.backends import Backend
from attnbench.plan.variants import Presets, Variant, VariantGrid
from attnbench.plan.workload import Workload
from attnbench.runtime.status import Status

_PYTHON_WORDS = {"True": True, "False": False, "None": None}

ByBackend = dict[Backend, list[Variant]]


def parse_option_flags(settings: list[str]) -> dict[str, list[Any]]:
    """NAME=VALUE, where the value is JSON, a word, or a comma list of those."""
    options: dict[str, list[Any]] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not (name and equals and text):
            raise InputError(f"--option {setting}: write it as NAME=VALUE.")
        try:
            values = json.loads(f"[{text}]")
        except ValueError:
            if set(text) & set("()[]{}"):
                raise InputError(
                    f'--option {setting}: write a list or table as JSON, such as {{"a": [1, 2]}}.'
                ) from None
            values = [_json_or_word(part.strip()) for part in text.split(",")]
        options.setdefault(name.strip(), []).extend(values)
    return options


def given_variants(backends: list[Backend], options: dict[str, Any], presets: Presets) -> ByBackend:
    """Each backend takes those of the options that it has."""

    def takes(backend: Backend, option: str) -> bool:
        return backend.source.options is None or option in backend.source.options

    for option in options:
        if not any(takes(backend, option) for backend in backends):
            raise unknown("option", option, {name for backend in backends for name in backend.source.options or ()})
    taken = {backend: {name: options[name] for name in options if takes(backend, name)} for backend in backends}
    return {backend: _expand("--option", " ", backend, own, presets) for backend, own in taken.items() if own}


def called_variants(backend: Backend, workload: Workload) -> list[Variant]:
    """The variants that a recorded program called, which its workload gives as BACKEND [NAME=VALUE]."""
    labels = workload.called_backends
    found = filter(None, (re.fullmatch(rf"{re.escape(backend.name)} \[(\w+=\w+)\]", text) for text in labels))
    options = (parse_option_flags([match[1]]) for match in found)
    return [variant for own in options for variant in _expand("program_backend", " ", backend, own, {})]


def tuned_variants(backends: list[Backend], given: ByBackend) -> ByBackend:
    """Returns the variants of `--tune`.

    Values from `--option` stay fixed, and a faulty grid fails only its own backend.
    """
    if not (tunable := [backend for backend in backends if backend.source.defines("TUNING")]):
        raise InputError("--tune: none of these backends declares a TUNING grid. Add one, or use --option.")
    tuned = {}
    for backend in tunable:
        place, grid = f"{backend.path.name}: TUNING", backend.source.declared("TUNING")
        try:
            if not isinstance(grid, dict):
                raise InputError(f'{place} must be written out once, as a dict such as {{"block": [64, 128]}}.')
            fixed = [{name: [value] for name, value in variant.options.items()} for variant in given.get(backend, ())]
            tuned[backend] = [
                variant for own in fixed or [{}] for variant in _expand(place, ".", backend, grid | own, {})
            ]
        except InputError as error:
            backend.environment.problem = Status.ERROR, str(error)
    return tuned


def _expand(place: str, joint: str, backend: Backend, options: dict[Any, Any], presets: Presets) -> list[Variant]:
    """Expands options into variants.

    They are sorted, so that a variant's name, which is part of a row's key, does not depend on the order of the flags.
    """
    lists = {str(name): list(value) if isinstance(value, tuple | range) else value for name, value in options.items()}
    return VariantGrid(place, backend.name, None, dict(sorted(lists.items())), joint=joint).expand(backend, presets)


def _json_or_word(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return _PYTHON_WORDS.get(text, text)
