"""The plugin protocol, through the real command and real workers."""

import importlib
import subprocess
import sys
import venv
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from attnbench.plan.builtin import builtin_backends
from attnbench.runtime.worker.plugin import Plugin
from support import RIGHT_NUMPY, SMALL

SOURCES = {
    "torch": """
        import torch
        def attend(q, k, v, scale=None):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale)
    """,
    "jax": """
        import jax
        def attend(q, k, v, scale=None):
            return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), scale=scale).swapaxes(1, 2)
    """,
    "numpy": """
        import numpy as np
        def attend(q, k, v, scale=None):
            scores = q @ k.swapaxes(2, 3) * (scale or q.shape[-1] ** -0.5)
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            return weights / weights.sum(-1, keepdims=True) @ v
    """,
}
CALLS = {
    "right-bhsd": ("BHSD", "attend(q, k, v)"),
    "right-bshd": ("BSHD", "attend(q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)).swapaxes(1, 2)"),
    "wrong-layout": ("BSHD", "attend(q, k, v)"),
    "no-scale": ("BHSD", "attend(q, k, v, 1.0)"),
}


@pytest.mark.parametrize("framework", SOURCES)
def test_right_plugins_are_ok_and_the_classic_mistakes_are_wrong(box, framework):
    backends = []
    for name, (layout, call) in CALLS.items():
        source = f"FRAMEWORK = {framework!r}\nLAYOUT = {layout!r}\ndef run(q, k, v):\n    return {call}"
        backends += box.plugin(name, source, base=SOURCES[framework])
    outcome = box.compare(*backends, "--heads", "16", "--seq", "16,40", "--head-dim", "32", "--mask", "none,causal")
    table = outcome.table
    right = table.backend.str.startswith("right") & (table["mask"] == "none")
    assert outcome.code == 0
    assert len(table) == 16
    assert (table.status == np.where(right, "ok", "wrong")).all()
    assert (table.time_ms.notna() == right).all()
    assert (table.framework == framework).all()
    unmasked = table[table["mask"] == "none"].groupby("backend").reason
    assert unmasked.get_group("wrong-layout").str.startswith("heads and sequence swapped").all()
    assert unmasked.get_group("no-scale").str.contains("no scale").all()
    assert table[table.backend.str.startswith("right") & ~right].reason.str.startswith("mask ignored").all()


def test_every_framework_and_layout_gets_the_same_bits(box):
    spy = """
        import numpy as np, attnbench
        def keep(x):
            x = np.asarray(x.float() if FRAMEWORK == "torch" else x, "float32")
            np.save(FRAMEWORK, x if LAYOUT == "BHSD" else x.swapaxes(1, 2))
        def run(q, k, v):
            if FRAMEWORK == "jax":
                import jax
                jax.debug.callback(keep, k)
            else:
                keep(k)
            return q
    """
    layouts = {"torch": "BHSD", "jax": "BSHD", "numpy": "BSHD"}
    backends = [
        box.plugin(f"{f}-spy", f"FRAMEWORK = {f!r}\nLAYOUT = {layout!r}", base=spy) for f, layout in layouts.items()
    ]
    box.compare(*sum(backends, ()), *SMALL, "--dtype", "bfloat16")
    first, *others = (np.load(box.folder / f"{framework}.npy") for framework in layouts)
    assert first.shape == (2, 4, 48, 16)
    assert 0.9 < first.std() < 1.1
    for other in others:
        np.testing.assert_array_equal(first, other)


@pytest.mark.smoke
def test_a_failing_plugin_costs_only_its_own_row(box):
    plugins = {
        "fine": ("", "ok", None),
        "refuses": ("import attnbench\ndef prepare(case): raise attnbench.Unsupported('no')", "unsupported", "no"),
        "known-limit": ("REFUSALS = ['too big']\ndef run(q, k, v): raise ValueError('too big')", "unsupported", "big"),
        "elsewhere": ("DEVICES = ('cuda',)", "unsupported", "does not run on cpu"),
        "missing": ("INSTALL = 'pip install absent'\nimport absent", "unavailable", "pip install absent"),
        "broken-library": ("import explosive", "unavailable", "bad ABI"),
        "renamed": ("from helpers import gone", "error", "cannot import name 'gone'"),
        "misspelt": ("import helpers.kernal", "error", "helpers.kernal"),
        "no-attribute": ("import careless", "error", "no attribute 'nope'"),
        "too-old": ("from numpy import gone", "unavailable", "cannot import name 'gone'"),
        "raises": ("def run(q, k, v): 1 / 0", "error", "division by zero (raises.py, line 14)"),
        "exits": ("def run(q, k, v): raise SystemExit(3)", "error", "SystemExit"),
        "syntax": ("def run(:", "error", "syntax.py, line 14"),
        "no-layout": ("del LAYOUT", "error", "set LAYOUT to one of"),
        "blames-both": ("PLUGIN_LACKS = LIBRARY_LACKS = ()", "error", "not both"),
        "no-function": ("def prepare(case): pass", "error", "prepare must return a function"),
        "nothing": ("def run(q, k, v): pass", "wrong", "out is missing"),
        "short": ("def run(q, k, v): return q[:, :, 1:]", "wrong", "has shape"),
        "a-list": ("def run(q, k, v): return [1]", "wrong", "not a NumPy array"),
        "not-a-number": ("def run(q, k, v): return q * np.nan", "wrong", "NaN"),
    }
    box.write("helpers/__init__.py", "")
    box.write("careless.py", "import numpy", "numpy.nope")
    box.write("explosive.py", "raise RuntimeError('bad ABI')")
    outcome = box.compare(
        *(part for name, (source, *_) in plugins.items() for part in box.plugin(name, source)), *SMALL
    )
    rows = outcome.rows
    assert rows.status.to_dict() == {name: status for name, (_, status, _) in plugins.items()}
    for name, (_, status, reason) in plugins.items():
        if reason:
            assert reason in rows.reason[name]
            assert f"{name}: {status}" in outcome.out
    log = box.folder / rows.reason["raises"].partition("Log: ")[2]
    assert "ZeroDivisionError" in log.read_text()


@pytest.mark.smoke
def test_features_are_opt_in_and_no_ok_row_exits_with_1(box):
    outcome = box.compare(*box.plugin("old"), *SMALL, "--softcap", "30", "--scale", "0.1")
    assert outcome.rows.reason["old"] == "plugin limit: its FEATURES lack scale, softcap"
    assert outcome.code == 1


def test_a_plugin_may_keep_its_case_in_a_global(box):
    source = """
        def prepare(case):
            global length
            length = case.seq
            return lambda q, k, v: attention(q[:, :, :length], k, v)
    """
    assert list(box.compare(*box.plugin("global", source), "--seq", "32,16", "--heads", "1").table.status) == ["ok"] * 2


def test_a_plugin_can_share_its_librarys_name_and_have_its_own_import_path(box):
    box.write("site/kernlib/__init__.py", "__version__ = '7.1'")
    box.write("mine/helper.py", "FACTOR = 1")
    plugin = box.plugin("mine/kernlib", "import kernlib, helper\nassert kernlib.__version__")
    assert box.compare(*plugin, *SMALL).rows.status["kernlib"] == "unavailable"
    outcome = box.compare(*plugin, *SMALL, "--resume", "--import-path", "kernlib=site")
    row = outcome.rows.loc["kernlib"]
    assert "Versions: kernlib 7.1\n" in outcome.out
    assert row.status == "ok"
    assert "kernlib=7.1" in row.versions


def test_an_installed_package_that_hides_the_plugins_own_is_named(box):
    box.write("mine/rich/__init__.py", "")
    box.write("mine/rich/tiles.py", "")
    reason = box.compare(*box.plugin("mine/hidden", "import rich.tiles"), *SMALL).rows.reason["hidden"]
    assert "The installed rich hides the one beside the plugin" in reason


@pytest.mark.parametrize(
    ("file", "declared", "is_imported", "winner"),
    [
        ("kernels/__init__.py", "", False, "own"),
        ("kernels/tiles.py", "", False, "own"),
        ("kernels/tiles.py", "", True, "own"),
        ("kernels/tiles.py", '# /// script\n# dependencies = ["kernels>=0.19"]\n# ///', False, "installed"),
    ],
)
def test_the_users_kernels_folder_comes_before_the_package_of_that_name(
    box, monkeypatch, file, declared, is_imported, winner
):
    for name in (file, "kernels/tiles.py"):
        box.write(f"mine/{name}", "WHOSE = 'own'")
    for name in ("__init__.py", "tiles.py"):
        box.write(f"site-packages/kernels/{name}", "WHOSE = 'installed'")
    plugin = box.write("mine/plugin.py", declared, RIGHT_NUMPY, "from kernels.tiles import WHOSE")
    monkeypatch.syspath_prepend(box.folder / "site-packages")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.partition(".")[0] == "kernels"]:
            del sys.modules[name]
        before = importlib.import_module("kernels") if is_imported else None
        assert winner == Plugin(box.folder / plugin)._module.WHOSE
        if is_imported:  # the program that loaded the plugin keeps its own
            assert importlib.import_module("kernels") is before
            assert importlib.import_module("kernels.tiles").WHOSE == "installed"


def test_a_broken_library_is_not_said_to_hide_the_built_in_backend_of_its_name(tmp_path, monkeypatch):
    (tmp_path / "xformers").mkdir()
    (tmp_path / "xformers/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "xformers", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"No module named 'xformers\."):
        Plugin(builtin_backends()["xformers-flash"])
    del sys.modules["xformers"]


def test_a_backend_runs_in_an_interpreter_that_has_nothing_but_numpy(box):
    venv.create(box.folder / "bare", symlinks=True)
    site = next((box.folder / "bare").glob("lib/python*/site-packages"))
    for entry in Path(np.__file__).parents[1].glob("numpy*"):
        (site / entry.name).symlink_to(entry)
    source = """
        import sys, importlib.util, attnbench
        def prepare(case):
            assert not importlib.util.find_spec("rich")
            attnbench.note(detail=sys.prefix)
            return attention
    """
    row = box.compare(*box.plugin("guest", source), *SMALL, "--python", "guest=bare/bin/python").rows.loc["guest"]
    assert (row.status, row.detail) == ("ok", str(box.folder / "bare"))


def test_the_coordinator_imports_no_framework(box):
    script = f"""
        import atexit, sys
        atexit.register(lambda: print("imported:", sorted({{"torch", "jax", "numpy"}} & set(sys.modules))))
        sys.argv[1:] = ["compare", "--device", "cpu", *{box.plugin("fine") + SMALL}]
        from attnbench.ui.cli import main
        main()
    """
    command = [sys.executable, box.write("spy.py", script)]
    output = subprocess.run(command, cwd=box.folder, env=box.env, capture_output=True, text=True, check=True).stdout
    assert "1 ok" in output
    assert "imported: []" in output
    assert len(list(box.folder.glob("results/runs/custom-*.csv"))) == 1


def test_an_unsupported_row_says_whose_limit_it_is(box):
    box.write("library.py", "def run(*_): raise NotImplementedError('later')")
    plugins = {
        "lacks": ("FEATURES = ()\nLIBRARY_LACKS = ['scale']", "library limit: it has no scale"),
        "all-else": ("FEATURES = ()\nPLUGIN_LACKS = ['sinks']", "library limit: it has no scale"),
        "excepted": ("FEATURES = ()\nPLUGIN_LACKS = ['scale']", "plugin limit: its FEATURES lack scale"),
        "undeclared": ("FEATURES = ()", "plugin limit: its FEATURES lack scale"),
        "refuses": ("REFUSALS = ['big']\ndef run(*_): raise ValueError('too big')", "library limit: too big"),
        "trimmed": ("BUILD_REFUSALS = ['left']\ndef run(*_): raise ValueError('left out')", "build limit: left out"),
        "unfinished": ("def run(*_): raise NotImplementedError('later')", "plugin limit: NotImplementedError: later"),
        "inside": (
            "from library import run",
            "library limit: NotImplementedError: later",
        ),
        "own-words": ("import attnbench\nREFUSALS = ['big']\ndef run(*_): raise attnbench.Unsupported('big')", "big"),
    }
    backends = [box.plugin(name, f"FEATURES = ['scale']\n{source}") for name, (source, _) in plugins.items()]
    rows = box.compare(*sum(backends, ()), *SMALL, "--scale", "0.3").rows
    assert set(rows.status) == {"unsupported"}
    assert rows.reason.to_dict() == {name: reason for name, (_, reason) in plugins.items()}
