"""What a plugin's source settles, and who decides where it does not."""

import pytest

from attnbench.plan.plugin_source import PluginSource
from attnbench.results.reader import read_rows
from support import RIGHT_NUMPY, SMALL


@pytest.mark.parametrize(
    ("rest", "value"),
    [
        ("", ["cuda"]),
        ("print(DEVICES.index('cuda'), DEVICES[0])", ["cuda"]),
        ("DEVICES += ['cpu']", None),
        ("DEVICES = ['cpu']", None),
        ("if True:\n    DEVICES = ['cpu']", None),
        ("DEVICES.append('cpu')", None),
        ("DEVICES[0] = 'cpu'", None),
        ("from other import DEVICES", None),
    ],
)
def test_a_declaration_that_changes_is_not_taken_from_its_first_assignment(tmp_path, rest, value):
    (path := tmp_path / "mine.py").write_text(f"DEVICES = ['cuda']\n{rest}\n")
    assert PluginSource(path).declared("DEVICES") == value


def test_a_malformed_declaration_costs_its_own_rows(box):
    sources = {
        f"{name}-{number}".lower(): f"{name} = {value}"
        for name in ("FRAMEWORK", "LAYOUT", "DEVICES", "FEATURES", "DEFAULT_FOR", "EMULATED_ON", "TUNING", "INSTALL")
        for number, value in enumerate(['{"numpy"}', "[[1], {2: 3}]", "7"])
    }
    base = f"exec({RIGHT_NUMPY!r})"  # so that each is assigned once, and is read as text
    plugins = [part for name, source in sources.items() for part in box.plugin(name, source, base=base)]
    outcome = box.compare(*plugins, *box.plugin("right"), *SMALL, "--tune")
    assert outcome.code == 0, outcome.err
    assert set(outcome.rows.index) == {*sources, "right"}
    assert outcome.rows.status["right"] == "ok"
    assert "set FRAMEWORK to one of" in outcome.rows.reason["framework-0"]


def test_the_worker_or_an_error_decides_what_the_source_leaves_open(box):
    widened = box.plugin("widened", "DEVICES = ['cuda']\nDEVICES += ['cpu']")
    narrowed = box.plugin("narrowed", "DEVICES = ['cpu', 'cuda']\nDEVICES.remove('cpu')")
    emulated = box.plugin("emulated", "EMULATED_ON = []\nEMULATED_ON += ['cpu']")
    rows = {row["backend"]: row for row in read_rows(box.compare(*widened, *narrowed, *emulated, *SMALL).csv)}
    assert [rows[name]["status"] for name in ("widened", "narrowed", "emulated")] == ["ok", "unsupported", "error"]
    assert "its DEVICES are cuda" in rows["narrowed"]["reason"]
    assert "EMULATED_ON" in rows["emulated"]["reason"]
