"""`compare --against`, on a real git repository."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import venv

import pytest
import yaml

from attnbench.errors import InputError
from attnbench.plan.against import predecessors
from attnbench.plan.backends import select_backends
from attnbench.plan.commits import record_commits
from attnbench.plan.environments.cached import CachedEnvironment
from attnbench.plan.environments.dependencies import read_dependencies
from attnbench.plan.provisioning import provide
from attnbench.runtime.devices import stand_ins
from attnbench.runtime.frameworks import framework_requirements
from stored_rows import invoke

CASE = ("--device", "cpu", "--batch", 1, "--heads", 1, "--seq", 4, "--kv-seq", 300, "--head-dim", 8)
# Far above the noise of a busy machine, and far below the planted slowdown.
COMPARE = ("compare", "--backend", "bench/tiled.py", *CASE, "--threshold", 1000)

SIMPLE_GLA = """
import numpy as np
FRAMEWORK, LAYOUT, OPERATORS = "numpy", "BHSD", ("simple-gla",)
def run(q, k, v, g):
    decay = g.astype(float).cumsum(-1)
    weights = np.tril(np.exp((decay[..., None] - decay[..., None, :]).clip(None, 0)))
    return ((q @ k.swapaxes(2, 3) * weights) @ v * q.shape[-1] ** -0.5).astype(q.dtype)
"""


def earlier(revision="main", selector="bench/tiled.py"):
    return predecessors(select_backends([selector]), revision, print)[0]


def state_of(repo):
    files = (file for file in repo.folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def test_a_slowdown_in_the_working_tree_is_found_and_the_repository_is_left_alone(repo, tmp_path):
    repo.write("staged.txt", "not yet committed")
    repo.git("add", "staged.txt")
    repo.git("branch", "release/1")
    repo.slow_down()
    before = state_of(repo)
    outcome = invoke(*COMPARE, "--against", "release/1", "--json", "--out", tmp_path / "out.csv")
    answer = json.loads(outcome.stdout)
    assert (outcome.exit_code, answer["passed"]) == (1, False)
    assert [(row["backend"], row["status"], row["commit"]) for row in answer["rows"]] == [
        ("tiled", "ok", f"{repo.first}-dirty"),
        ("tiled@release/1", "ok", repo.first),
    ]
    assert len({row["plugin_digest"] for row in answer["rows"]}) == 2
    assert [change["verdict"] for change in answer["changes"]] == ["slower"]
    assert state_of(repo) == before


def test_the_example_workflow_finds_a_bug(repo, tmp_path):
    """PYTHONPATH stands in for its Install step. The suite is narrowed to three topics."""
    job = yaml.safe_load((repo.folder / ".github/workflows/attention.yml").read_text())["jobs"]["attention"]
    steps = {step["name"]: step["run"] for step in job["steps"] if "run" in step}
    del steps["Install"]
    repo.git("update-ref", "refs/remotes/origin/main", "main")
    repo.plant_bug()
    repo.commit()
    env = repo.env | {
        "BASE": job["env"]["BASE"].replace("${{ github.base_ref }}", "main"),
        "GITHUB_STEP_SUMMARY": str(summary := tmp_path / "summary.md"),
        "PYTEST_ADDOPTS": "-k 'basic or (one and query) or window'",
    }
    python = shlex.quote(sys.executable)
    shell = f'python() {{ {python} "$@"; }}; attnbench() {{ python -m attnbench "$@"; }}; '
    check, compare, show = (
        subprocess.run(["bash", "-ec", shell + run], env=env, capture_output=True, text=True) for run in steps.values()
    )
    # The bug needs a second tile of keys, which only "one query" has.
    assert "1 failed, 1 passed, 1 skipped" in check.stdout, check.stdout
    assert "test_tiled[one query]" in check.stdout
    assert (check.returncode, compare.returncode, show.returncode) == (1, 1, 0)
    assert summary.read_text().startswith("### 2 regressions: 2 now fails.")


def test_git_bisect_finds_the_slow_commit_and_skips_one_that_cannot_be_judged(repo):
    repo.commit()
    repo.slow_down()
    culprit = repo.commit()
    repo.commit()
    repo.git("bisect", "start", "HEAD", repo.first)
    said = repo.git("bisect", "run", sys.executable, "-m", "attnbench", *COMPARE, "--against", repo.first)
    assert f"{culprit} is the first bad commit" in said
    assert repo.run(*COMPARE, "--against", repo.first, "--treshold", 5).code == 128  # which ends the search
    (repo.folder / "bench/tiled.py").unlink()
    assert invoke(*COMPARE, "--against", repo.first).exit_code == 125


def test_a_resumed_run_samples_both_sides_of_an_unfinished_case_again(repo, tmp_path):
    repo.edit("    queries = ", "    import os, time; time.sleep(float(os.getenv('BUSY', 0)))\n    queries = ")
    repo.commit()
    arguments = ("compare", "--backend", "bench/tiled.py", *CASE, "--out", tmp_path / "out.csv")
    with pytest.MonkeyPatch.context() as slow_spell:
        slow_spell.setenv("BUSY", "0.03")
        assert invoke(*arguments).exit_code == 0
    assert invoke(*arguments, "--resume", "--against", "main", "--threshold", 1000).exit_code == 0


def test_shards_of_several_operators_are_judged_and_merged(repo, tmp_path, monkeypatch):
    rival = tmp_path / "rival.py"
    rival.write_text(SIMPLE_GLA)
    run = (*COMPARE[:3], "--backend", rival, "--operator", "softmax,simple-gla", "--device", "cpu", "--heads", 1)
    run += ("--seq", 4, "--head-dim", 8, "--against", "main", "--threshold", 1000, "--json")
    repo.slow_down()
    shards = []
    for n in (1, 2):  # as on two machines, whose copies of the revision lie in different places
        monkeypatch.setenv("ATTNBENCH_CACHE_DIR", str(tmp_path / f"cache{n}"))
        shards.append(invoke(*run, "--shard", f"{n}/2", "--out", tmp_path / f"{n}.csv"))
    verdicts = [(one.exit_code, [it["verdict"] for it in json.loads(one.stdout)["changes"]]) for one in shards]
    assert sorted(verdicts) == [(0, []), (1, ["slower"])]
    assert invoke("merge", tmp_path / "1.csv", tmp_path / "2.csv", "--out", tmp_path / "all.csv").exit_code == 0
    assert invoke(*run, "--resume", "--out", tmp_path / "all.csv").exit_code == 1


def test_a_cached_environment_with_an_outdated_copy_of_the_checkout_is_not_used(repo):
    block = '# /// script\n# dependencies = ["kern"]\n# tool.uv.sources.kern = { path = ".." }\n# ///\n'
    repo.write("bench/copied.py", block + "import tiled_attention")
    (backend,), device = select_backends(["bench/copied.py"]), stand_ins("cpu", None)[0]
    cached = CachedEnvironment(
        read_dependencies(block, backend.path), framework_requirements(None, "cpu"), device.builds
    )
    venv.create(cached.folder / "venv", symlinks=True)  # as `--install` leaves it, but with no download
    (cached.folder / "ready").touch()
    shutil.copytree(repo.folder / "src", next(cached.folder.glob("venv/lib/*/site-packages")), dirs_exist_ok=True)
    provide([backend], device, False, print)
    assert (backend.environment.interpreter, backend.environment.problem) == (str(cached.python), None)
    repo.slow_down()
    provide([backend], device, False, print)
    assert "add --install" in backend.environment.problem[1]


# It maps each module to its file, ahead of sys.path, as the hook of scikit-build-core's editable installs does.
_HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path, target=None):
        file = {{"tiled_attention": "__init__.py", "tiled_attention.added": "added.py"}}.get(name)
        return file and importlib.util.spec_from_file_location(name, {folder!r} + "/" + file)
sys.meta_path.insert(1, Finder())
"""
_WORKER = """
from attnbench.runtime.relocation import relocate_imports
relocate_imports()
{set_up}
import tiled_attention
try:
    import tiled_attention.added
except ModuleNotFoundError:
    print(tiled_attention.TILE)
"""


@pytest.mark.parametrize("way", ["PYTHONPATH", "sys.path", "hook", "copy"])
def test_an_earlier_worker_imports_nothing_from_the_working_tree(repo, box, way):
    repo.edit("TILE = 256", "TILE = 1")
    repo.write("src/tiled_attention/added.py", "")
    set_up = {
        "sys.path": "import sys; sys.path.insert(0, 'src')",
        "hook": _HOOK.format(folder=str(repo.folder / "src/tiled_attention")),
        "copy": f"import sys; sys.path.append({str(box.folder / 'site-packages')!r})",
    }.get(way, "")
    box.write("site-packages/tiled_attention/__init__.py", (repo.folder / repo.KERNEL).read_text())
    env = (repo.env if way == "PYTHONPATH" else box.env) | earlier().earlier.variables
    assert subprocess.check_output([sys.executable, "-c", _WORKER.format(set_up=set_up)], env=env, text=True) == "256\n"


def test_an_installed_copy_that_is_out_of_date_is_refused(repo, box, monkeypatch):
    box.write("site-packages/tiled_attention/__init__.py", (repo.folder / repo.KERNEL).read_text())
    monkeypatch.setenv("PYTHONPATH", str(box.folder / "site-packages"))
    assert earlier().earlier.name == "tiled@main"
    repo.slow_down()
    with pytest.raises(InputError, match="Install the working tree again"):
        earlier()


@pytest.mark.parametrize("module", ["src/nested/__init__.py", "nested.py"])
def test_a_copy_of_a_project_in_a_subfolder_gives_way_to_the_revision(repo, box, monkeypatch, module):
    repo.write(source := f"packages/one/{module}", "TILE = 256")
    repo.write("bench/other.py", "import nested")
    repo.commit()
    box.write(f"site-packages/{(copy := module.removeprefix('src/'))}", "TILE = 1")
    origin = {"url": (repo.folder / "packages/one").as_uri(), "dir_info": {}}
    box.write("site-packages/one-1.dist-info/direct_url.json", json.dumps(origin))
    box.write("site-packages/one-1.dist-info/RECORD", f"{copy},,")
    monkeypatch.setenv("PYTHONPATH", path := f"{box.env['PYTHONPATH']}{os.pathsep}{box.folder / 'site-packages'}")
    with pytest.raises(InputError, match="Install the working tree again"):
        earlier(selector="bench/other.py")
    repo.write(source, "TILE = 1")
    env = box.env | {"PYTHONPATH": path} | earlier(selector="bench/other.py").earlier.variables
    worker = _WORKER.format(set_up="").replace("tiled_attention", "nested")
    assert subprocess.check_output([sys.executable, "-c", worker], env=env, text=True) == "256\n"


@pytest.mark.parametrize(("old", "new"), [("k.py", "k.py"), ("k.py", "k/__init__.py"), ("k.cu", "k.cu")])
def test_a_worktree_is_refused_while_its_library_comes_from_another_checkout(repo, box, monkeypatch, old, new):
    repo.git("worktree", "add", "--quiet", other := box.folder / "other")
    repo.write(f"src/tiled_attention/{old}", "TILE = 256")
    box.write(f"other/src/tiled_attention/{new}", "TILE = 1")
    monkeypatch.chdir(other)
    with pytest.raises(InputError, match="Install the working tree again"):
        earlier()


def test_another_repositorys_file_is_no_copy_of_one_here(repo, box, monkeypatch):
    repo.write("utils.py", "")
    repo.write("bench/other.py", "import utils")
    repo.commit()
    box.write("library/utils.py", "TILE = 1")
    repo.git("init", library := box.folder / "library")
    repo.git("-C", library, "commit", "--allow-empty", "--message", "Another start")
    monkeypatch.setenv("PYTHONPATH", str(library))
    assert earlier(selector="bench/other.py").earlier.name == "other@main"


def test_a_moved_plugin_meets_its_earlier_self(repo):
    repo.git("mv", "bench/tiled.py", "moved.py")
    found = earlier(selector="moved.py")
    assert (found.earlier.path, found.is_added) == (found.export / "bench/tiled.py", False)


def test_an_option_that_the_revision_lacks_is_no_pass(repo):
    repo.edit("def prepare(case", "def prepare(case, *, tile=1", "bench/tiled.py")
    with pytest.raises(InputError, match="tiled@main has no option tile"):
        invoke(*COMPARE, "--option", "tile=2", "--against", "main")


def test_the_comment_names_a_failure_of_strict_that_the_revision_had_too(repo):
    repo.plant_bug()
    repo.commit()
    assert invoke(*COMPARE, "--against", "main", "--strict", "--markdown", "comment.md").exit_code == 1
    heading, *_, failure = (repo.folder / "comment.md").read_text().splitlines()[:5]
    assert "FAIL" in heading
    assert "tiled (wrong on" in failure


def test_the_comment_lists_rows_that_were_wrong_before_too(repo):
    repo.plant_bug()
    repo.commit()
    assert invoke(*COMPARE, "--against", "main", "--markdown", "comment.md").exit_code == 1
    comment = (repo.folder / "comment.md").read_text()
    assert "FAIL" in comment.splitlines()[0]
    assert "| wrong | wrong |" in comment


@pytest.mark.parametrize(
    ("statement", "said"),
    [("__import__('ctypes').CDLL('./libabsent.so')", "build it in"), ("1 / 0", "nothing was compared with tiled@main")],
)
def test_an_earlier_library_that_raises_in_every_call_is_no_pass(repo, statement, said):
    repo.edit("    queries = ", f"    {statement}; queries = ")
    repo.commit()
    repo.edit(f"{statement}; ", "")
    with pytest.raises(InputError, match=said):
        invoke(*COMPARE, "--against", "main")


def test_a_plugin_that_does_not_load_is_no_pass_beside_one_that_does(repo):
    repo.write("bench/new.py", "import tiled_attention.absent")
    with pytest.raises(InputError, match="nothing was compared with new"):
        invoke(*COMPARE, "--backend", "bench/new.py", "--against", "main")


def test_commits_of_one_second_are_ranked(repo):
    repo.env["GIT_COMMITTER_DATE"] = "2090-01-01T00:00:00Z"
    commits = [repo.commit() for _ in range(2)]
    assert [earlier(commit).earlier.commit.rank for commit in commits] == [0, 1]


def test_a_new_plugin_runs_on_the_earlier_library_whose_failures_do_not_count(repo, box, monkeypatch):
    repo.plant_bug()
    repo.git("rm", "bench/tiled.py")
    broken = repo.commit()
    repo.git("revert", "--no-edit", broken)
    repo.write("bench/helper.py", "")
    repo.edit("import attnbench", "import attnbench, helper", "bench/tiled.py")
    monkeypatch.setenv("PYTHONPATH", box.env["PYTHONPATH"])
    outcome = invoke(*COMPARE, "--against", "HEAD~1", "--import-path", "tiled=src", "--strict", "--json")
    answer = json.loads(outcome.stdout)
    assert [row["status"] for row in answer["rows"]] == ["ok", "wrong"]
    assert (outcome.exit_code, answer["passed"], answer["changes"][0]["verdict"]) == (0, True, "new")
    assert "HEAD~1 has no bench/tiled.py" in outcome.stderr


def test_a_plugin_with_no_earlier_code_runs_once(repo):
    repo.write("bench/alone.py", "import numpy")
    found = earlier(selector="bench/alone.py")
    assert (found.earlier, found.is_added) == (None, True)


@pytest.mark.parametrize("line", ["TILE = ", "    queries = "], ids=["on import", "on the first call"])
def test_an_earlier_plugin_that_lacks_its_build_is_no_pass(repo, line):
    repo.write(".gitignore", "built.py\nresults/")
    repo.write("src/tiled_attention/built.py", "")
    repo.edit(line, line.replace(line.lstrip(), f"import tiled_attention.built; {line.lstrip()}"))
    repo.commit()
    with pytest.raises(InputError, match=r"tiled@main does not load.*build it in"):
        invoke(*COMPARE, "--mask", "none,causal", "--against", "main")


def test_an_export_has_the_pinned_submodule_and_what_an_archive_would_drop(repo, box):
    repo.git("clone", "--quiet", ".", box.folder / "library")
    repo.git("submodule", "add", box.folder / "library", "vendor/library")
    repo.write(".gitattributes", "bench export-ignore")
    repo.commit()
    repo.edit("TILE = 256", "TILE = 1", f"vendor/library/{repo.KERNEL}")
    repo.git("-C", "vendor/library", "commit", "--all", "--message", "A change")
    found = earlier()
    assert "TILE = 256" in (found.export / "vendor/library" / repo.KERNEL).read_text()
    assert found.earlier.path.is_file()
    assert found.current.commit.name.endswith("-dirty")
    inner = earlier(selector="vendor/library/bench/tiled.py")
    assert (inner.export, inner.is_added) == (found.export, False)


def test_what_cannot_be_compared_is_refused_with_a_remedy(repo, box, monkeypatch):
    repo.write("loader.py", "import runpy\nglobals().update(runpy.run_path('bench/tiled.py'))")
    repo.write("indirect.py", "from loader import *")
    repo.commit()
    repo.edit("no masks", "no mask", "bench/tiled.py")
    repo.git("update-ref", "refs/remotes/origin/stable", "main")
    for revision, selector, remedy in [
        ("stable", "bench/tiled.py", "Write origin/stable"),
        ("--output=x", "bench/tiled.py", "Give a branch"),
        ("main", "torch-naive", "Add --backend"),
        ("main", "loader.py", "Start the path from"),
        ("main", "indirect.py", "Start the path from"),
    ]:
        with pytest.raises(InputError, match=remedy):
            earlier(revision, selector)
    repo.git("clone", "--quiet", "--depth", 1, repo.folder.as_uri(), box.folder / "shallow")
    monkeypatch.chdir(box.folder / "shallow")
    with pytest.raises(InputError, match="fetch-depth: 0"):
        earlier("HEAD~1")


def test_the_commit_is_marked_only_for_changes_to_code(repo, box):
    def commit_of(selector="bench/tiled.py"):
        record_commits(backends := select_backends([os.fspath(selector)]))
        return backends[0].commit and backends[0].commit.name

    repo.write("notes.csv", "")
    assert commit_of() == repo.first
    assert commit_of(repo.write("bench/new.py", "")) == f"{repo.first}-dirty"
    assert commit_of(repo.write("results/ignored.py", "")) is None
    assert commit_of(box.folder / box.write("outside.py", "")) is None
    repo.write("src/tiled_attention/added.py", "")
    assert commit_of() == f"{repo.first}-dirty"
