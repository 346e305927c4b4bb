"""`attnbench check`. Each run takes several plugins, and options that leave it few cases."""

import re
import shlex

import pytest

from attnbench.run.conformance.suite import suite
from attnbench.runtime.devices import find_device
from support import RIGHT_NUMPY, ROOT, Sandbox

QUICK = ("--device=cpu", "--batch=1", "--heads=2", "--head-dim=16")
PLAIN = ("--memory-layout=contiguous", "--logit-gain=1", "--logit-shift=0", "--value-outlier=0")
TINY = (*QUICK, *PLAIN, "--seq=16", "--kv-seq=16", "--kv-heads=2")
PLUGINS = {
    "good": "",
    "shuffles": """
        def run(q, k, v):
            order = np.random.permutation(16)
            return attention(q, k[:, :, order], v[:, :, order])
    """,
    "missing": "import absent",
    "typo": "def backward(q, k, v, out, dout):\n    import absent\nclass Unrelated:\n    def prepare(self): pass",
    "a|b": """
        import attnbench
        LIBRARY_LACKS = ["softcap"]
        BUILD_REFUSALS = ["not built"]
        def prepare(case):
            if case.dtype == "float16":
                raise ValueError("not built")
            if case.mask != "none":
                raise attnbench.Unsupported("no masks")
            return run
    """,
}
IN_FLOAT32 = """
    plain = run
    def run(q, k, v):
        return plain(*(x.astype("f4") for x in (q, k, v))).astype(q.dtype)
"""


def cells(output):
    return dict(re.findall(r"^(\S.*?)  +(\S+(?: \(\w+\))*)$", output, re.MULTILINE))


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    """The outcome, the Markdown file's first line, and its cells by backend and topic."""
    box = Sandbox(tmp_path_factory.mktemp("several"))
    sources = {name: (source, IN_FLOAT32 * (name != "missing")) for name, source in PLUGINS.items()}
    backends = [box.write(f"{name}.py", RIGHT_NUMPY, *source) for name, source in sources.items()]
    outcome = box.run("check", *backends, *TINY, "--markdown=table.md")
    first, _, *lines = (box.folder / "table.md").read_text().splitlines()
    header, _, *rows = (line[2:-2].split(" | ") for line in lines)
    return outcome, first, {name: {row[0]: row[n] for row in rows} for n, name in enumerate(header)}


def test_a_right_kernel_passes_every_topic_that_it_supports(box):
    outcome = box.run("check", ROOT / "tests/plugins/faulty.py", *QUICK, "--dtype=float32", "--phase=fwdbwd")
    found = cells(outcome.out)
    assert outcome.code == 0
    undeclared = ("value dimension", "selected", "dropout", "score_mod", "ragged")
    assert {found.pop(topic) for topic in list(found) if topic.startswith(undeclared)} == {"- (plugin)"}
    assert found.pop("ignores hidden NaN") == "no"
    assert found.pop("repeatable") == "yes"
    assert set(found.values()) == {"ok"}
    assert {"tile edges", "mask custom", "empty rows", "fused QKV", "large logits", "grouped heads"} <= set(found)


def test_the_suite_keeps_its_custom_mask_after_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {case.mask.function for case in suite({}, find_device("cpu"))["mask custom"]} == {"stripes"}


@pytest.mark.smoke
def test_a_failure_is_shrunk_and_its_command_reproduces_it(box):
    source = """
        def run(q, k, v):
            whole = max(64, k.shape[2] // 64 * 64)
            return attention(q, k[:, :, :whole], v[:, :, :whole])
    """
    outcome = box.run("check", *box.plugin("my tiles", source), *QUICK, *PLAIN, "--kv-heads=2", "--dtype=float32")
    found = cells(outcome.out)
    assert (outcome.code, found["basic"], found["tile edges"]) == (1, "fwd (plugin)", "WRONG")
    assert "mask window" not in found  # a bare `run` cannot know the mask
    command = re.search(r"^  attnbench (.*)$", outcome.out, re.MULTILINE)[1]
    assert "--heads 1 --kv-heads 1 --seq 1 --kv-seq 65" in command
    again = box.run(*shlex.split(command))
    assert again.code == 1
    assert "my tiles: wrong: last key lost" in again.out


def test_a_named_mask_reaches_a_bare_run(box):
    outcome = box.run("check", *box.plugin("unmasked"), *TINY, "--mask=window:3", "--dtype=float32")
    assert outcome.code == 1
    assert "mask ignored" in outcome.out


@pytest.mark.slow
def test_varying_results_are_reported_and_not_failed(several):
    outcome, _, table = several
    assert (table["`good`"]["repeatable"], table["`shuffles`"]["repeatable"]) == ("yes", "no")
    assert "shuffles: wrong" not in outcome.err


@pytest.mark.slow
def test_a_backend_that_cannot_run_has_not_passed(several):
    outcome, _, _ = several
    assert outcome.code == 1
    assert "No module named 'absent'" in outcome.out
    assert re.findall(r"^(\S+) passed no case", outcome.out, re.MULTILINE) == ["missing"]


@pytest.mark.slow
def test_a_backward_pass_that_cannot_import_is_a_failure(several):
    outcome, _, table = several
    assert table["`typo`"]["basic"] == "UNAVAILABLE"
    assert table["`typo`"]["mask window"] == ""
    assert "Smallest failure of typo" in outcome.out


@pytest.mark.slow
def test_the_markdown_table_says_whose_limit_a_gap_is(several):
    _, versions, table = several
    assert "numpy=" in versions
    own = table["`a\\|b`"]
    assert (own["softcap"], own["ALiBi"], own["float16"]) == ("-", "- (plugin)", "- (build)")


@pytest.mark.parametrize(("selector", "code"), [("backends/gone.py@old", 1), ("gon*", 0)])
def test_beside_a_right_backend_one_that_cannot_run_fails_only_if_it_was_named(box, selector, code):
    box.plugin("backends/gone", "import absent")
    outcome = box.run("check", selector, *box.plugin("good"), *TINY, "--dtype=float32", "--phase=fwd")
    assert outcome.code == code
    assert re.findall(r"^(\w+)\S* passed no case", outcome.out, re.MULTILINE) == ["gone"] * code


def test_the_markdown_table_replaces_no_plugin(box):
    outcome = box.run("check", *box.plugin("mine"), "--markdown", "mine.py")
    assert (outcome.code, ".md" in outcome.err) == (2, True)
    assert "def attention" in (box.folder / "mine.py").read_text()
