"""Reads the argument of `apply`, and loads the backends that won there into this process."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from attnbench.analysis.answer.files import summary_of_files
from attnbench.analysis.answer.summary import Summary
from attnbench.errors import InputError
from attnbench.integrations.judging import CallJudge
from attnbench.integrations.register import CheckedPlugin
from attnbench.integrations.routes import RouteBackend
from attnbench.ui.api.local_plugins import local_plugin


def summary_of(results: Any) -> Summary:
    if isinstance(results, str | os.PathLike):
        path = Path(results).expanduser()
        return summary_of_files([path / "results.csv" if path.is_dir() else path], [])
    if not hasattr(results, "to_csv"):
        raise InputError(f"{results!r} holds no results. Give a result file, or what `attnbench.compare` returned.")
    with tempfile.TemporaryDirectory() as folder:
        results.to_csv(path := Path(folder, "results.csv"), index=False)
        return summary_of_files([path], [])


def load_winner(backend: RouteBackend, device_kind: str) -> CheckedPlugin:
    options = json.loads(backend.options or "{}")
    chosen = local_plugin(backend.selector, options)
    return CheckedPlugin(chosen.name, chosen.load, options, device_kind, CallJudge())
