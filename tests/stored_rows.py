"""Made-up result files, and running a command on them in this process."""

import re

from typer.testing import CliRunner

from attnbench.problem.case import properties
from attnbench.results.cells import csv_line, to_cell
from attnbench.results.columns import COLUMNS, SCHEMA
from attnbench.ui.cli.app import app
from support import make_case

HOSTILE = "[red]x[/red] \x1b[2J\x9b\r\n\"\"\" ''' \\ $(touch owned) `touch owned`; {{ 7 * 7 }} \\"


def make_row(backend="mine", ms=1.0, spread=0.002, case=None, **cells):
    case = make_case(**(case or {}))
    row = dict.fromkeys(COLUMNS) | properties(case)
    row |= {"schema": SCHEMA, "scenario": "custom", "case_id": case.id, "backend": backend, "variant": "default"}
    row |= {"load": "rested", "cache": "cold", "vendor": "nvidia", "device": "H100", "seed": 0, "status": "ok"}
    row |= {"started_at": "2026-01-01T00:00:00Z"} | cells
    if row["status"] == "ok":
        times = {"time_ms": ms, "time_low_ms": ms * (1 - spread), "time_high_ms": ms * (1 + spread)}
        row |= times | {"timer": "cupti", "queued_ms": ms, "wall_ms": ms} | cells
    return row


def write_rows(path, *rows):
    lines = [COLUMNS, *([to_cell(column, row[column]) for column in COLUMNS] for row in rows)]
    path.write_bytes(b"".join(csv_line(line).replace(b"\r", b" ") for line in lines))
    return path


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def work_in(box, monkeypatch):
    """Makes `invoke` run in the sandbox's folder, with its device lock and cache."""
    monkeypatch.chdir(box.folder)
    for name in ("ATTNBENCH_LOCK_DIR", "ATTNBENCH_CACHE_DIR", "PYTHONPATH"):
        monkeypatch.setenv(name, box.env[name])


def has_control_characters(text):
    return bool(re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text))
