"""What a plugin's source settles, and who decides where it does not."""

import pytest

from attnbench.plan.plugin_source import PluginSource
from attnbench.results.reader import read_rows
from support import SMALL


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


def test_the_worker_or_an_error_decides_what_the_source_leaves_open(box):
    widened = box.plugin("widened", "DEVICES = ['cuda']\nDEVICES += ['cpu']")
    narrowed = box.plugin("narrowed", "DEVICES = ['cpu', 'cuda']\nDEVICES.remove('cpu')")
    emulated = box.plugin("emulated", "EMULATED_ON = []\nEMULATED_ON += ['cpu']")
    rows = {row["backend"]: row for row in read_rows(box.compare(*widened, *narrowed, *emulated, *SMALL).csv)}
    assert [rows[name]["status"] for name in ("widened", "narrowed", "emulated")] == ["ok", "unsupported", "error"]
    assert "its DEVICES are cuda" in rows["narrowed"]["reason"]
    assert "EMULATED_ON" in rows["emulated"]["reason"]
