"""Stored rows are resumed, merged and reproduced by their `plugin_digest`, so the same files must keep theirs."""

from attnbench.plan.plugin_source import PluginSource

FILES = {
    "mine.py": "import b, a, kit",
    "a.py": "import c",
    "b.py": "import d, mine",
    "c.py": "C = 1",
    "d.py": "D = 1",
    "kit/__init__.py": "K = 1",
    "not_imported.py": "N = 1",
}


def test_a_plugin_with_neighbours_keeps_its_digest(box):
    for name, source in FILES.items():
        box.write(name, source)
    assert PluginSource(box.folder / "mine.py").digest == "p5bdc78725e52"
