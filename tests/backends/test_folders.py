"""Each library's folder of built-in backends stands on public names alone, so that users can copy it."""

import ast
import re
import shutil
import sys

import pytest

import attnbench
from attnbench.errors import InputError
from attnbench.imports import imported_by
from attnbench.plan.backends import select_backends
from attnbench.plan.builtin import builtin_backends
from attnbench.runtime.worker.plugin import _Siblings
from support import ROOT

FILES = sorted(ROOT.glob("backends/**/*.py"))
PUBLIC = {
    "attnbench",
    *(f"attnbench.{name}" for name in attnbench.__all__),
    *(f"attnbench.kit.{name}" for name in attnbench.kit.__all__),
}


def dotted_names(syntax):
    for node in ast.walk(syntax):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from (f"{'.' * level}{module}.{alias.name}" for alias in names)
            case ast.Attribute(ast.Name("attnbench") | ast.Attribute(ast.Name("attnbench"), "kit")):
                yield ast.unparse(node)


def test_a_folder_imports_only_public_names_and_its_own_files():
    assert {file.parents[1].name for file in FILES} == {"backends"}
    assert len({file.name for file in FILES}) == len(FILES)
    for file in FILES:
        syntax = ast.parse(file.read_text())
        assert {name for name in dotted_names(syntax) if name.startswith(("attnbench", "."))} <= PUBLIC, file
        helpers = {name for name in imported_by(syntax) if name[0] == "_"} - sys.stdlib_module_names
        assert all(file.with_name(f"{name}.py").exists() for name in helpers), file


def test_a_copy_with_an_edited_helper_is_not_taken_for_the_built_in(tmp_path):
    copy = shutil.copytree(ROOT / "backends/pytorch", tmp_path / "mine")
    selectors = ["torch-sdpa", str(copy / "torch-sdpa.py")]
    assert len(select_backends(selectors)) == 1
    (copy / "_sdpa_lse.py").write_text("")
    with pytest.raises(InputError, match="both be named torch-sdpa"):
        select_backends(selectors)


def test_copied_folders_and_the_manuals_example_run_elsewhere(box):
    for library, name in (("pytorch", "torch-sdpa-math"), ("jax", "jax-xla")):
        copy = shutil.copytree(ROOT / "backends" / library, box.folder / f"my-{library}")
        (copy / f"{name}.py").rename(copy / f"my-{library}.py")
    box.write(
        "windowed.py", re.search("```python\n(.*?)```", (ROOT / "docs/reference/kit.md").read_text(), re.DOTALL)[1]
    )
    backends = (f"--backend={file}" for file in ("my-pytorch/my-pytorch.py", "my-jax/my-jax.py", "windowed.py"))
    case = "--requests=q20_2q1s30 --page-size=16 --mask=window:8 --heads=2 --kv-heads=1 --head-dim=8"
    rows = box.compare(*backends, *case.split()).rows
    assert rows.status.to_list() == ["ok"] * 3, rows.reason.to_list()


def test_a_plugin_or_a_built_in_folder_does_not_stand_in_for_the_library_of_its_name(tmp_path):
    copy = shutil.copytree(ROOT / "backends/xformers", tmp_path / "copy")
    for plugin in (builtin_backends()["xformers-flash"], copy / "xformers-flash.py", ROOT / "backends/a-users-own.py"):
        assert _Siblings(plugin, "").find_spec("xformers", None) is None
    assert _Siblings(copy / "xformers-flash.py", "").find_spec("_xformers", None)
