"""`plugin_digest` follows the user's own code and nothing else, and the same files keep the digest that rows store."""

import json
import os
import venv

import pytest

from attnbench.plan.environments.environment import Environment
from attnbench.plan.plugin_source import PluginSource

NEIGHBOURS = {
    "mine.py": "import b, a, kit",
    "a.py": "import c",
    "b.py": "import d, mine",
    "c.py": "C = 1",
    "d.py": "D = 1",
    "kit/__init__.py": "K = 1",
    "not_imported.py": "N = 1",
}
LIBRARY = {
    "kern/__init__.py": "from . import core",
    "kern/core.py": "def run():\n    import os, tiles as t",
    "kern/sm90/lazy.py": "",
    "kern/_C.cpython-311-x86_64-linux-gnu.so": "",
    "kern/csrc/tile.cuh": "",
    "tiles.py": "",
}
UNUSED = {"kern/notes.md": "", "kern/jit/build.ninja": "", "kern/jit/built.so": "", "unrelated.py": ""}
EDITABLE_FINDER = """
    import importlib.machinery, sys
    class Finder:
        def find_spec(name, path=None, target=None):
            return importlib.machinery.PathFinder.find_spec(name, [{folder!r}]) if name in ("kern", "tiles") else None
    sys.meta_path.append(Finder)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def followed(plugin, folder, files, **environment):
    """Returns the files that change the digest when they are edited."""

    def digest():
        return PluginSource(plugin, environment=Environment(**environment)).digest

    write(folder, files)
    changed = []
    for name, text in files.items():
        before = digest()
        (folder / name).write_text(text + "\n# edited")
        changed += [name] * (digest() != before)
    return changed


def test_a_plugin_with_neighbours_keeps_its_digest(tmp_path):
    write(tmp_path, NEIGHBOURS)
    assert PluginSource(tmp_path / "mine.py").digest == "p5bdc78725e52"


@pytest.mark.parametrize(
    "source",
    [
        "from kern.core import run",
        "def prepare(case):\n    import numpy, kern.core",
        "lib = importlib.import_module('kern.core')",
        "lib = __import__('kern')",
        "lib = importlib.import_module(f'ker{suffix}')",
    ],
)
def test_a_library_on_the_import_path_is_followed_whole(tmp_path, source):
    write(tmp_path, {"mine.py": source})
    lib = tmp_path / "lib"
    assert followed(tmp_path / "mine.py", lib, LIBRARY | UNUSED, import_path=[str(lib)]) == list(LIBRARY)


def test_a_computed_name_could_be_any_of_the_users_modules(tmp_path):
    write(tmp_path, {"mine.py": "def prepare(case, library):\n    return importlib.import_module(library).run"})
    lib = tmp_path / "lib"
    assert followed(tmp_path / "mine.py", lib, LIBRARY, import_path=[str(lib)]) == list(LIBRARY)


@pytest.mark.parametrize(
    ("folder", "start"),
    [
        ("plugins", ""),
        ("on-pythonpath", ""),
        ("lib/src", "sys.path.insert(0, str(Path(__file__).parents[1] / 'lib' / 'src'))"),
        ("lib", "from sys import path; path.insert(0, str(Path(__file__).parents[1] / 'lib'))"),
        ("checkout/src", '# /// script\n# tool.uv.sources.kern = { path = "../checkout" }\n# ///'),
    ],
)
def test_a_library_is_followed_wherever_the_worker_finds_it(tmp_path, monkeypatch, folder, start):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "on-pythonpath"))
    write(tmp_path, {"plugins/mine.py": f"{start}\nimport kern"})
    assert followed(tmp_path / "plugins/mine.py", tmp_path / folder, LIBRARY | UNUSED) == list(LIBRARY)


@pytest.mark.parametrize("hook", ["{folder}", "import kern_finder"], ids=["path", "finder"])
def test_an_editable_install_in_another_interpreter_is_followed(tmp_path, hook):
    venv.create(tmp_path / "env", symlinks=True)
    checkout, site = tmp_path / "checkout", next(tmp_path.glob("env/lib/python*/site-packages"))
    installed = {
        "kern.pth": hook.format(folder=checkout),
        "kern_finder.py": "if True:" + EDITABLE_FINDER.format(folder=str(checkout)),
        "my_kernels-1.dist-info/direct_url.json": json.dumps({"dir_info": {"editable": True}}),
        "my_kernels-1.dist-info/top_level.txt": "kern\ntiles\n",
    }
    write(site, installed)
    write(tmp_path, {"mine.py": "import kern"})
    python = str(tmp_path / "env/bin/python")
    assert followed(tmp_path / "mine.py", checkout, LIBRARY | UNUSED, python=python) == list(LIBRARY)


def test_installed_wheels_on_the_import_path_are_left_to_their_versions(tmp_path):
    write(tmp_path, {"mine.py": "import wheel_made, loose", "lib/other_name-1.dist-info/RECORD": "wheel_made/a.py,,"})
    files = {"wheel_made/__init__.py": "", "wheel_made/a.py": "", "loose.py": ""}
    assert followed(tmp_path / "mine.py", tmp_path / "lib", files, import_path=[str(tmp_path / "lib")]) == ["loose.py"]


def test_files_that_are_loaded_by_their_paths_are_followed(tmp_path):
    write(tmp_path, {"mine.py": "ctypes.CDLL(f'{HERE}/build/libk.so')\nrunpy.run_path(HERE / 'old' / 'impl.py')"})
    files = {"build/libk.so": "", "old/impl.py": "", "build/other.so": ""}
    assert followed(tmp_path / "mine.py", tmp_path, files) == ["build/libk.so", "old/impl.py"]


def test_native_sources_and_their_headers_are_followed_and_what_the_plugin_builds_is_not(tmp_path):
    write(tmp_path, {"mine.py": 'build([*glob("src/*.cu"), f"{HERE}/bind.cpp"], "k.so")\nctypes.CDLL("k.so")'})
    files = {"src/a.cu": '#include "tile.cuh"', "src/tile.cuh": "", "bind.cpp": "", "other.cu": "", "k.so": ""}
    assert followed(tmp_path / "mine.py", tmp_path, files) == ["src/a.cu", "src/tile.cuh", "bind.cpp"]


def test_the_digest_does_not_depend_on_where_or_when_the_files_were_written(tmp_path):
    digests = set()
    for number, folder in enumerate([tmp_path / "here", tmp_path / "a/b/there"]):
        write(folder, {"mine.py": "import kern"} | {f"lib/{name}": text for name, text in LIBRARY.items()})
        os.utime(folder / "lib/tiles.py", (number, number))
        digests.add(PluginSource(folder / "mine.py", None, Environment(import_path=[str(folder / "lib")])).digest)
    assert len(digests) == 1


def test_the_kit_counts_as_part_of_a_plugin_that_uses_it(tmp_path, monkeypatch):
    monkeypatch.setattr("attnbench.kit.__file__", str(tmp_path / "kit/__init__.py"))
    write(tmp_path, {"uses.py": "from attnbench import Case, kit", "plain.py": "import attnbench"})
    files = {"masks.py": ""}
    assert [followed(tmp_path / name, tmp_path / "kit", files) for name in ("uses.py", "plain.py")] == [
        ["masks.py"],
        [],
    ]
    assert "numpy" in PluginSource(tmp_path / "uses.py").libraries
