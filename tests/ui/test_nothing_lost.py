"""Accidents of a real machine end in a plain message, and cost no finished row."""

import contextlib
import os
import resource
import subprocess
from pathlib import Path

import pytest

from attnbench.errors import InputError
from attnbench.results.reader import read_rows
from attnbench.results.store import SaveError
from stored_rows import invoke, make_row, write_rows
from support import ROOT, SMALL

STORED = ROOT / "tests/release/9f2b4f8/results/h100-shape-c.csv"


@contextlib.contextmanager
def a_full_disk():
    """A file can still be made, and a write past its first bytes fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "command",
    [
        "new mine",
        "repro rows.csv --out bug.py",
        "export rows.csv --out new.csv",
        "export rows.csv --out old.jsonl",
        "report rows.csv --out new.md",
        "report rows.csv --out old.md",
    ],
)
def test_a_failed_write_leaves_no_new_file_and_keeps_the_old_one(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "rows.csv", make_row("torch-naive"))
    for name in ("old.jsonl", "old.md"):
        (tmp_path / name).write_text("from an earlier day")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises((InputError, SaveError), match="cannot write"), a_full_disk():
        invoke(*command.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("command", [("list",), ("show", STORED), ("--help",)])
def test_a_full_standard_output_is_an_error_in_one_line(box, command):
    with Path("/dev/full").open("w") as full:
        outcome = box.run(*command, stdout=full)
    assert outcome.code == 1
    assert outcome.err.startswith("error: the output: No space left")
    assert outcome.err.count("\n") == 1


def test_a_run_with_a_full_standard_output_keeps_its_row_and_a_note_of_any_length(box):
    plugin = box.plugin("mine", "import attnbench\ndef prepare(case): attnbench.note(detail='é' * 200_000); return run")
    with Path("/dev/full").open("w") as full:
        outcome = box.compare(*plugin, *SMALL, stdout=full)
    (row,) = read_rows(outcome.csv)
    assert (outcome.code, row["status"], row["detail"]) == (1, "ok", "é" * 200_000)


def test_a_command_that_prints_nothing_needs_no_standard_output(box):
    command = ("export", STORED, "--out", "rows.jsonl")
    assert box.run(*command, preexec_fn=lambda: os.close(1)).code == 0


def test_a_reader_that_leaves_early_gets_no_complaint(box):
    with box.start("show", STORED, "--tables", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_name_with_a_space_at_its_end_is_measured_once(box, monkeypatch):
    box.write("s.toml", 'schema = 1\n[[variants]]\nbackend = "mine*"\nname = " Default "\n[[cases]]')
    monkeypatch.chdir(box.folder)
    monkeypatch.setenv("ATTNBENCH_LOCK_DIR", str(box.folder))
    command = ("compare", "s.toml", *box.plugin("mine "), *SMALL, "--device", "cpu", "--out", "out.csv")
    invoke(*command)
    first = Path("out.csv").read_bytes()
    invoke(*command, "--resume")
    assert Path("out.csv").read_bytes() == first
    with pytest.raises(InputError, match="Rename one"):
        invoke(*command, *box.plugin("mine"), "--overwrite")


@pytest.mark.parametrize(
    "command",
    [
        ("report", "big.csv"),
        ("show", "big.csv"),
        ("compare", "--shapes", "big.csv"),
        ("compare", "big.toml"),
        ("compare", "--backend", "big.py"),
        ("compare", "--mask", "custom:big.py:visible"),
        ("compare", "--model", "big.json"),
        ("compare", "--inputs", "big.safetensors"),
    ],
)
def test_a_huge_file_is_refused_unread(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for suffix in ("csv", "toml", "py", "json", "safetensors"):
        with (tmp_path / f"big.{suffix}").open("wb") as file:
            file.truncate(64 << 30)  # sparse
    with pytest.raises(InputError, match="too large"):
        invoke(*command)
