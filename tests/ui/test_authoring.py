"""Making a plugin, having it found, and giving it options."""

import json

import pytest

from attnbench.errors import InputError
from stored_rows import invoke, work_in
from support import RIGHT_NUMPY, SMALL

TUNABLE = """
    from typing import Literal
    TUNING = {"factor": [1, 2], "style": ("a",)}
    def prepare(case, factor=1, style: Literal["a", "b"] = "a"):
        return lambda q, k, v: attention(q, k, v) * factor
"""


def refusal(*arguments):
    with pytest.raises(InputError) as refused:
        invoke(*arguments)
    return str(refused.value)


def install(box, name, entry, files):
    """As an installer leaves a package, on the command's import path."""
    box.write(f"site/{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    box.write(f"site/{name}-1.0.dist-info/entry_points.txt", f"[attnbench.backends]\n{entry}\n")
    for path, source in files.items():
        box.write(f"site/{path}", source)
    box.env["PYTHONPATH"] += f":{box.folder / 'site'}"


@pytest.mark.parametrize("framework", ["torch", "jax", "numpy"])
def test_a_new_plugin_passes_the_check(box, framework):
    assert box.run("new", "mine", "--framework", framework).code == 0
    narrow = ("--batch=1", "--seq=72", "--kv-seq=72", "--head-dim=16", "--phase=fwdbwd", "--mask=gap:64")
    plain = ("--memory-layout=contiguous", "--logit-gain=1", "--logit-shift=0", "--value-outlier=0")
    outcome = box.run("check", "mine.py", "--device", "cpu", *narrow, *plain)
    assert outcome.code == 0, outcome.out
    for topic in ("empty rows", "grouped heads", "bfloat16", "value dimension"):
        assert [line.split()[-1] for line in outcome.out.splitlines() if line.startswith(topic)] == ["ok"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["taken"], "exists"),
        (["torch-sdpa"], "built-in"),
        (["a b*"], "cannot name"),
        (["_hidden"], "cannot name"),
        (["x", "--framework", "pytorch"], "Did you mean 'torch'"),
    ],
)
def test_new_refuses_and_loses_nothing(box, monkeypatch, arguments, message):
    work_in(box, monkeypatch)
    box.write("taken.py", "precious")
    assert message in refusal("new", *arguments)
    assert [path.read_text() for path in box.folder.glob("*.py")] == ["precious"]


def test_plugins_are_found_in_backends_and_in_packages_and_a_broken_one_harms_no_other(box):
    box.write("backends/x-local.py", RIGHT_NUMPY)
    box.write("backends/x-broken.py", "FRAMEWORK = 'numpy'\n\ndef run(:")
    box.write("backends/x-ldap.py", "raise SystemExit('some other kind of backend')")
    backend = "from ..kernels import *\nassert __package__ == 'fast.glue'"
    files = {"fast/__init__.py": "", "fast/kernels.py": RIGHT_NUMPY, "fast/glue/bench.py": backend}
    install(box, "fast", "x-packaged = fast.glue.bench\nx-gone = fast.nothing", files)
    listed = box.run("list").out
    assert "From package fast" in listed
    assert "x-ldap" not in listed
    rows = box.compare("--backend", "x-*", *SMALL).rows
    assert rows.status.to_dict() == {"x-broken": "error", "x-local": "ok", "x-packaged": "ok", "x-gone": "unavailable"}
    assert "x-broken.py, line 3" in rows.reason["x-broken"]
    assert "fast.nothing" in rows.reason["x-gone"]

    box.write("site/fast/kernels.py", RIGHT_NUMPY, "# edited")
    assert "was edited" in box.compare("--backend", "x-packaged", *SMALL, "--resume").err


def test_a_name_clash_is_an_error_for_those_who_ask_for_the_name(box):
    box.write("backends/twin.py", RIGHT_NUMPY)
    install(box, "other", "twin = other", {"other.py": RIGHT_NUMPY + "# differs"})
    for selection in ((), ("--backend", "twin")):
        outcome = box.run("compare", *selection, "--dry-run")
        assert outcome.code == 2
        assert "backends/twin.py and" in outcome.err
        assert "site/other.py" in outcome.err
    assert box.run("list").out.count("clashes") == 2
    assert box.run("compare", "--backend", "twin", "--backend", "backends/twin.py", "--dry-run").code == 2
    assert box.run("compare", "flex-eager", "--dry-run").code == 0


def test_a_tuning_grid_adds_variants_and_each_is_checked(box):
    outcome = box.compare(*box.plugin("knobs", TUNABLE), *box.plugin("plain"), *SMALL, "--tune")
    assert sorted(outcome.table[["backend", "variant", "status"]].to_numpy().tolist()) == [
        ["knobs", "default", "ok"],
        ["knobs", "factor=1 style=a", "ok"],
        ["knobs", "factor=2 style=a", "wrong"],
        ["plain", "default", "ok"],
    ]


def test_an_option_goes_to_the_backends_that_have_it(box, monkeypatch):
    work_in(box, monkeypatch)
    backends = (*box.plugin("knobs", TUNABLE), *box.plugin("plain"), *SMALL)
    table = box.compare(*backends, "--option", "style=a,b", "--option", "factor=1.0").table
    assert [json.loads(text) for text in table.options.dropna()] == [{"factor": 1, "style": s} for s in "ab"]
    assert list(table.status) == ["ok"] * 3
    for option, message in (("stile=a", "Did you mean 'style'"), ("style=c", "Choose from: a, b"), ("x", "NAME=VALUE")):
        assert message in refusal("compare", *backends, "--option", option)
    assert "declares a TUNING" in refusal("compare", *box.plugin("plain"), "--tune")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("comp", "compare"),
        ("compare flex-e", "flex-eager"),
        ("compare --backend jax-x", "jax-xla"),
        ("check mi", "mine.py"),
    ],
)
def test_the_shell_completes(box, line, expected):
    box.write("mine.py", "")
    words = {"COMP_WORDS": f"attnbench {line}", "COMP_CWORD": str(len(line.split()))}
    assert box.run(env=box.env | words | {"_ATTNBENCH_COMPLETE": "complete_bash"}).out.split() == [expected]


def test_tuning_keeps_what_was_set_and_a_faulty_grid_harms_no_other(box):
    backends = (*box.plugin("knobs", TUNABLE), *box.plugin("computed", "TUNING = dict(a=[1])"), *SMALL)
    table = box.compare(*backends, "--tune", "--option", "style=b").table
    assert sorted(table[table.backend == "knobs"].variant) == ["factor=1 style=b", "factor=2 style=b", "style=b"]
    assert "written out once, as a dict" in table[table.backend == "computed"].reason.item()


def test_a_packaged_plugin_comes_from_the_environment_that_it_runs_in(box):
    plugin = RIGHT_NUMPY + "import attnbench\ndef prepare(case):\n    attnbench.note(detail={!r})\n    return run"
    install(box, "pk", "packaged = pk.glue", {"pk/__init__.py": "", "pk/glue.py": plugin.format("one")})
    box.write("next/pk/__init__.py", "")
    box.write("next/pk/glue.py", plugin.format("two"))
    (box.folder / "site/pk/.#glue.py").symlink_to("an editor's lock")
    rows = box.compare("--backend", "packaged", "--backend", "packaged@2", "--import-path", "*@2=next", *SMALL).rows
    assert rows.detail.to_dict() == {"packaged": "one", "packaged@2": "two"}
    assert "pk=1.0" in rows.versions["packaged"]
    moved = box.compare("--backend", "packaged", "--import-path", "packaged=next", *SMALL, "--resume")
    assert "another environment" in moved.err


def test_a_candidate_cannot_take_the_baselines_place(box):
    box.write("gate.toml", 'backends = ["a.py"]\nbaseline = "a"')
    box.plugin("a")
    outcome = box.run("compare", "gate.toml", *box.plugin("new/a", "# edited"), "--dry-run")
    assert outcome.code == 2
    assert "both be named a" in outcome.err
