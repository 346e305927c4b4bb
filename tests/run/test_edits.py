"""A row describes the code that ran."""

import os

from attnbench.plan.plugin_source import PluginSource

TINY = ("--heads=1", "--head-dim=8")


def digest_of(box, name):
    return PluginSource(box.folder / name).digest


def test_a_worker_that_restarts_on_edited_code_records_that_code(box):
    source = """
        import os, pathlib
        FACTOR = 2
        def run(q, k, v):
            if FACTOR == 2:
                path = pathlib.Path(__file__)
                path.write_text(path.read_text().replace("FACTOR = 2", "FACTOR = 1"))
                os._exit(1)
            return attention(q, k, v)
    """
    plugin = box.plugin("edited", source)
    before = digest_of(box, "edited.py")
    outcome = box.compare(*plugin, *TINY, "--seq=8,9")
    assert dict(zip(outcome.table.status, outcome.table.plugin_digest, strict=True)) == {
        "crashed": before,
        "ok": digest_of(box, "edited.py"),
    }
    assert "edited was edited during the run" in outcome.err


def test_a_file_that_is_read_after_loading_counts_as_it_was_then(box):
    source = """
        import pathlib
        def prepare(case):
            path = pathlib.Path(__file__).parent / "csrc" / "kernel.cu"
            path.write_text("1")  # as if its author saved it between the import and the build
            return lambda q, k, v: attention(q, k, v) * int(path.read_text())
    """
    box.write("csrc/kernel.cu", "2")
    plugin = box.plugin("built", source)
    before = digest_of(box, "built.py")
    row = box.compare(*plugin, *TINY, "--seq=8").rows.loc["built"]
    assert row.status == "ok"
    assert row.plugin_digest == digest_of(box, "built.py") != before


def test_an_edited_library_is_not_resumed_and_its_stale_bytecode_does_not_run(box):
    box.write("lib/kern/__init__.py", "from .core import FACTOR")
    core = box.folder / box.write("lib/kern/core.py", "FACTOR = 1")
    plugin = box.plugin("mine", "def run(*qkv):\n    import kern\n    return attention(*qkv) * kern.FACTOR")
    arguments = (*plugin, *TINY, "--seq=8", "--import-path=mine=lib")
    right = box.compare(*arguments).rows.loc["mine"]
    assert list(core.parent.glob("__pycache__/core.*.pyc"))

    written = core.stat().st_mtime_ns
    core.write_text("FACTOR = 2")
    os.utime(core, ns=(written, written))  # with the same size and time, Python trusts the old bytecode
    refused = box.compare(*arguments, "--resume")
    assert refused.code == 2
    assert "mine was edited" in refused.err
    wrong = box.compare(*arguments, out="new.csv").rows.loc["mine"]
    assert (right.status, wrong.status) == ("ok", "wrong")
    assert right.plugin_digest != wrong.plugin_digest


def test_a_library_behind_a_computed_path_is_not_resumed_after_an_edit(box):
    box.write("deep/er/kern.py", "FACTOR = 1")
    source = """
        import importlib, sys
        sys.path.append("/".join(["deep", "re"[::-1]]))
        def run(*qkv):
            return attention(*qkv) * importlib.import_module("kern").FACTOR
    """
    arguments = (*box.plugin("mine", source), *TINY, "--seq=8")
    assert box.compare(*arguments).code == box.compare(*arguments, "--resume").code == 0
    box.write("deep/er/kern.py", "FACTOR = 22")
    refused = box.compare(*arguments, "--resume")
    assert (refused.code, "kern.py, which was edited" in refused.err) == (2, True)
    assert box.compare(*arguments, "--overwrite").rows.status["mine"] == "wrong"
    assert "edited" not in box.compare(*arguments, "--resume").err


def test_a_baseline_that_turns_out_wrong_is_compared_with_nobody(box):
    tires = "calls = iter(range(10**9))\ndef run(q, k, v): return attention(q, k, v) * (1 + (next(calls) > 3))"
    box.plugin("tires", tires)
    box.plugin("right")
    scenario = box.write("s.toml", 'backends = ["tires.py", "right.py"]\nbaseline = "tires"')
    rows = box.compare(scenario, *TINY, "--seq=8").rows
    assert rows.status.to_dict() == {"tires": "wrong", "right": "ok"}
    assert rows[["baseline", "output_diff"]].isna().all(axis=None)
