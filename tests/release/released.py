"""The frozen files, and a copy of them in which the command runs."""

import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import attnbench

FROZEN = Path(__file__).with_name("4921d4e")
RUNS = tomllib.loads((FROZEN / "runs.toml").read_text())
TINY = "--heads 2 --seq 6 --head-dim 8"
PROPERTIES = (
    "batch", "heads", "kv_heads", "seq", "kv_seq", "head_dim", "value_dim", "dtype", "mask", "phase", "scale",
    "softcap", "alibi", "lse", "stop_gradient", "precision", "memory_layout", "logit_gain",
)  # fmt: skip
IN_TURN = """
import json, runpy, sys
for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    try:
        runpy.run_module("attnbench", run_name="__main__")
    except SystemExit as end:
        assert not end.code, arguments
"""


def frozen(name):
    return json.loads((FROZEN / "expected" / f"{name}.json").read_text(encoding="utf-8"))


def cells(path):
    """The rows of a CSV as text, read without attnbench."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_cells(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def by_key(rows, columns):
    """The order of rows is free, and so are added columns."""
    keyed = {(row["case_id"], row["backend"], row["variant"]): {name: row[name] for name in columns} for row in rows}
    assert len(keyed) == len(rows)
    return keyed


def within(now, then):
    """`now`, without the keys that were added to its dicts since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


class Project:
    """A user's folder, as the release left it."""

    def __init__(self, folder):
        self.folder = Path(shutil.copytree(FROZEN, folder / "project"))
        self.variables = {
            "ATTNBENCH_LOCK_DIR": str(folder),
            "ATTNBENCH_CACHE_DIR": str(folder / "cache"),
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(attnbench.__file__).parents[1]), os.getenv("PYTHONPATH")])
            ),
            "HF_HUB_OFFLINE": "1",
            "UV_OFFLINE": "1",
        }

    def __truediv__(self, name):
        return self.folder / name

    def install_package(self):
        self.variables["PYTHONPATH"] += f"{os.pathsep}{self / 'site'}"

    def start(self, line, **options):
        command = [sys.executable, "-m", "attnbench", *shlex.split(line)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | self.variables, **pipes, **options)

    def run(self, line, code=0):
        """Returns the standard output."""
        with self.start(line) as process:
            try:
                out, err = process.communicate(timeout=540)
            finally:
                process.kill()
        assert process.returncode == code, out + err
        assert "Traceback" not in err, err  # which would exit with 1 too
        return out

    def run_each(self, lines):
        """All must succeed. They share one process, as starting it takes longer than they do."""
        command = [sys.executable, "-c", IN_TURN, json.dumps(list(map(shlex.split, lines)))]
        done = subprocess.run(command, cwd=self.folder, env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def compare(self, line, code=0):
        self.run(f"compare --device cpu --out out.csv {line}", code)
        return cells(self / "out.csv")
