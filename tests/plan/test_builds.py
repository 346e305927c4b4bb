"""What `make` and `--install` ask for can be had, on each supported Python, processor and CUDA version."""

import itertools
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.requirements import Requirement

from attnbench.plan.environments.cached import CachedEnvironment
from attnbench.plan.environments.dependencies import Dependencies
from attnbench.runtime.devices import stand_ins
from support import ROOT

PYTHONS = ("3.11", "3.12", "3.13", "3.14")


def resolve(extra, python, processor):
    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", "compile", "--quiet", "--no-annotate", "--no-header", "--only-binary=:all:"]
    target = [f"--extra={extra}", f"--python-version={python}", f"--python-platform={processor}-manylinux_2_28"]
    done = subprocess.run([*command, *target, ROOT / "pyproject.toml"], capture_output=True, text=True)
    assert done.returncode == 0, f"{target}: {done.stderr}"
    return {line.partition("==")[0] for line in done.stdout.splitlines()}


@pytest.mark.resolves
@pytest.mark.parametrize("extra", ["cpu", "cuda", "cuda12"])
def test_the_extra_has_wheels_everywhere(extra):
    targets = list(itertools.product(PYTHONS, ("x86_64", "aarch64")))
    with ThreadPoolExecutor(len(targets)) as pool:
        found = dict(zip(targets, pool.map(lambda target: resolve(extra, *target), targets), strict=True))
    assert all(names >= {"torch", "jax"} for names in found.values())
    if cuda := {"cuda": "13", "cuda12": "12"}.get(extra):
        assert found["3.12", "x86_64"] >= {"xformers", "cupti-python"}
        for names in found.values():
            assert f"jax-cuda{cuda}-plugin" in names
            assert {name for name in names if name.startswith("nvidia-cudnn")} == {f"nvidia-cudnn-cu{cuda}"}


def test_the_newest_releases_get_cached_environments_of_their_own(monkeypatch):
    def folder(latest, torch):
        monkeypatch.setenv("ATTNBENCH_LATEST", latest)
        monkeypatch.setattr("attnbench.plan.environments.cached.installed_version", {"torch": torch}.get)
        return CachedEnvironment(
            Dependencies([Requirement("kern")]), ["torch"], stand_ins("cpu", None)[0].builds
        ).folder

    assert len({folder("", "2.11"), folder("1", "2.11"), folder("1", "2.16")}) == 3
    assert folder("", "2.11") == folder("0", "2.11")


@pytest.mark.resolves
@pytest.mark.parametrize(("extra", "cuda"), [("cuda-latest", "13"), ("cuda12-latest", "12")])
def test_the_newest_releases_fit_together_and_share_one_cudnn(extra, cuda):
    names = resolve(extra, "3.12", "x86_64")
    assert names >= {"torch", f"jax-cuda{cuda}-plugin", "xformers", "cupti-python"}
    assert {name for name in names if name.startswith("nvidia-cudnn")} == {f"nvidia-cudnn-cu{cuda}"}


def test_a_cached_environment_follows_the_cuda_version(monkeypatch):
    def environment(cuda):
        monkeypatch.setenv("ATTNBENCH_CUDA", cuda)
        needed = Dependencies([Requirement("kern[cu13]>=2")])
        return CachedEnvironment(needed, ["jax[cuda13]"], stand_ins("cuda", None)[0].builds)

    older, newer = environment("12"), environment("13")
    assert {"kern[cu12]>=2", "jax[cuda12]"} < set(older.requirements)
    assert {"kern[cu13]>=2", "jax[cuda13]"} <= set(newer.requirements)
    assert older.folder != newer.folder


@pytest.mark.parametrize("cuda", ["12", "13"])
def test_a_cached_environment_agrees_with_what_make_installs(monkeypatch, cuda):
    monkeypatch.setenv("ATTNBENCH_CUDA", cuda)
    builds = stand_ins("cuda", None)[0].builds
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][builds.extra]
    pinned = {one.name: one for one in map(Requirement, extra)}
    for bound in map(Requirement, (*builds.constraints, *builds.worker_requirements)):
        (pin,) = pinned[bound.name].specifier
        assert pin.version in bound.specifier
        assert bound.marker in (None, pinned[bound.name].marker)
