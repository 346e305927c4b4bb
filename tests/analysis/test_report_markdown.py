"""The Markdown for a bug report."""

import re
import shlex

import pandas as pd
import pytest

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.report.markdown import markdown_of
from attnbench.errors import shortened
from attnbench.results.reader import read_files
from report_rows import STORED, row
from support import H100

DYNAMO = (
    "Set TORCHDYNAMO_VERBOSE=1 for the internal stack trace (please do this especially if you're reporting a bug to "
    'PyTorch). For even more developer context, set TORCH_LOGS="+dynamo"'
)


@pytest.mark.parametrize("name", ["default", "decode", "serving", "shape-c"])
def test_what_is_not_folded_is_short_and_has_one_table_the_versions_and_the_command(name):
    shown = markdown_of(Summary(read_files([H100 / f"{name}.csv"]))).partition("<details>")[0]
    assert len(shown.splitlines()) <= 32
    assert (len(re.findall(r"^\|[-:|]+$", shown, re.MULTILINE)), shown.count("attnbench compare ")) == (1, 1)
    assert all(
        f"`{version}`" in shown for version in pd.read_csv(H100 / f"{name}.csv").versions.dropna().iloc[0].split()
    )


def test_every_stored_file_at_once_fits_an_issue_and_says_what_it_omits():
    text = markdown_of(Summary(read_files(STORED)))
    assert len(text) < 65_536
    assert re.search(r"Only the first 8 of \d+ answers", text)


@pytest.mark.parametrize(
    "cases",
    [
        ("--seq", "16,32", "--heads", "2", "--head-dim", "8", "--option", "block=1,2", "--seed", "3"),
        ("default", "--seq", "16", "--batch", "1", "--head-dim", "8"),
        ("--shapes", "mine.csv"),
    ],
)
def test_the_command_runs_the_same_rows_again(box, cases):
    box.write("mine.csv", "seq,heads,head_dim,scale\n16,2,8,\n32,1,8,0.5\n")
    first = box.compare(*cases, *box.plugin("mine", "def prepare(case, block=1): return attention"))
    box.run("report", first.csv, "--out", "r.md")
    command, *shapes = re.findall("```\n(.*?)\n```", (box.folder / "r.md").read_text(), re.DOTALL)
    box.write("cases.csv", *shapes)
    box.run(*shlex.split(command)[1:], "--out", "again.csv")
    key = ["case_id", "backend", "options", "seed"]
    again = pd.read_csv(box.folder / "again.csv")
    assert sorted(map(tuple, again[key].map(str).values)) == sorted(map(tuple, first.table[key].map(str).values))


def test_a_shortened_error_keeps_its_cause():
    error = f"CompilationError: at 194:23: {'acc = f(acc) ' * 200} TypeError('int64 and int32') {DYNAMO}"
    for text in (shortened(error, 120), markdown_of(Summary([row("a", status="error", reason=error)]))):
        assert "CompilationError" in text
        assert "TypeError('int64 and int32')" in text
        assert "TORCHDYNAMO" not in text


@pytest.mark.parametrize("holder", ["Process 7 has", "Including non-PyTorch memory, this process has"])
@pytest.mark.parametrize("anchor", ["environment-variables", "optimizing-memory-usage-with-pytorch-cuda-alloc-conf"])
def test_running_out_of_memory_is_told_without_pytorchs_advice(holder, anchor):
    cause = "CUDA out of memory. Tried to allocate 8.00 GiB."
    advice = f"{holder} 75 GiB in use. See Memory Management (https://pytorch.org/docs/stable/notes/cuda.html#{anchor})"
    assert shortened(f"{cause} {advice}", 400) == cause
