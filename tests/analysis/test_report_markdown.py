"""The Markdown for a bug report."""

import re
import shlex

import pandas as pd
import pytest

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.report.markdown import markdown_of
from attnbench.errors import shortened
from attnbench.results.reader import read_files
from report_rows import FROZEN, default_like, row
from stored_rows import invoke, work_in

DYNAMO = (
    "Set TORCHDYNAMO_VERBOSE=1 for the internal stack trace (please do this especially if you're reporting a bug to "
    'PyTorch). For even more developer context, set TORCH_LOGS="+dynamo"'
)


@pytest.mark.parametrize("rows", [default_like(), read_files([FROZEN / "default.csv"])], ids=["24 cases", "one case"])
def test_what_is_not_folded_is_short_and_has_one_table_the_versions_and_the_command(rows):
    rows = [one | {"versions": "cudnn=9 torch=2.11"} for one in rows]
    shown = markdown_of(Summary(rows)).partition("<details>")[0]
    assert len(shown.splitlines()) <= 36
    assert (len(re.findall(r"^\|[-:|]+$", shown, re.MULTILINE)), shown.count("attnbench compare ")) == (1, 1)
    assert "`cudnn=9` `torch=2.11`" in shown


def test_it_names_the_runner_up_each_frameworks_best_and_a_filter():
    rows = read_files([FROZEN / "jax-vs-torch.csv"])
    shown = markdown_of(Summary(rows)).partition("<details>")[0]
    assert "| 1.08× to 1.05× | `jax-cudnn` |" in shown
    assert "Best of jax: jax-cudnn." in shown
    shown = markdown_of(Summary(rows, ["backend=jax-cudnn"])).partition("<details>")[0]
    assert "Of the selected rows, only jax-cudnn was measured" in shown
    assert "`backend=jax-cudnn`" in shown


def test_many_scenarios_at_once_fit_an_issue_and_it_says_what_it_omits():
    rows = default_like()
    text = markdown_of(Summary([one | {"scenario": f"study-{number}"} for number in range(10) for one in rows]))
    assert len(text) < 65_536
    assert "Only the first 8 of 10 answers" in text


@pytest.mark.parametrize(
    "cases",
    [
        ("--seq", "16,32", "--heads", "2", "--head-dim", "8", "--option", "block=1,2", "--seed", "3"),
        ("default", "--seq", "16", "--batch", "1", "--head-dim", "8"),
        ("--shapes", "mine.csv"),
    ],
)
def test_the_command_runs_the_same_rows_again(box, monkeypatch, cases):
    """The plugin is for GPUs, so that its rows cost no process."""
    work_in(box, monkeypatch)
    box.write("mine.csv", "seq,heads,head_dim,scale\n16,2,8,\n32,1,8,0.5\n")
    plugin = box.plugin("mine", "DEVICES = ('cuda',)\ndef prepare(case, block=1): return attention")
    invoke("compare", "--device", "cpu", *cases, *plugin, "--out", "first.csv")
    invoke("report", "first.csv", "--out", "r.md")
    command, *shapes = re.findall("```\n(.*?)\n```", (box.folder / "r.md").read_text(), re.DOTALL)
    box.write("cases.csv", *shapes)
    invoke(*shlex.split(command)[1:], "--out", "again.csv")
    key = ["case_id", "backend", "options", "seed"]
    first, again = (sorted(map(tuple, pd.read_csv(name)[key].map(str).values)) for name in ("first.csv", "again.csv"))
    assert again == first
    assert len(first) > 1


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
