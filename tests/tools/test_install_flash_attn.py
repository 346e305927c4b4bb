"""`make flash-attn` and `make flash-attn-3`, with a stand-in for pip. Nothing is downloaded or built."""

from dataclasses import replace

import pytest

import install_flash_attn
from attnbench.errors import InputError
from install_flash_attn import Machine, install, recipe_2, recipe_3

H100 = Machine((9, 0), torch="2.9", cuda="12", nvcc="12", needs_cxx20=False, python="cp312", processor="x86_64")
# A file of the makers' release 2.8.3.
WHEEL = "releases/download/v2.8.3/flash_attn-2.8.3+cu12torch2.9cxx11abiTRUE-cp312-cp312-linux_x86_64.whl"


def installed(monkeypatch, recipe, exists=(), broken=()):
    """Returns the last installation that succeeded, with its variables. A build always does."""
    done = []

    def pip(*arguments, variables=None):
        line = " ".join([*(f"{name}={value}" for name, value in (variables or {}).items()), *arguments])
        if succeeds := bool(variables) or any(part in line for part in ("einops", *exists, *broken)):
            done.append(line)
        return succeeds

    def imports(module):
        return bool(done) and not any(part in done[-1] for part in ("einops", *broken))

    monkeypatch.setattr(install_flash_attn, "_pip", pip)
    monkeypatch.setattr(install_flash_attn, "_imports", imports)
    install(recipe)
    return done[-1]


def test_a_wheel_that_fits_needs_no_compiler(monkeypatch):
    machine = replace(H100, nvcc=None)
    assert installed(monkeypatch, recipe_2(machine), exists=[WHEEL]).endswith(WHEEL)
    assert "whl/cu130 flash-attn-3" in installed(monkeypatch, recipe_3(replace(machine, cuda="13")), exists=["cu130"])


@pytest.mark.parametrize(("capability", "architecture"), [((8, 9), "80"), ((9, 0), "90"), ((12, 1), "120")])
def test_without_a_wheel_that_imports_only_this_architecture_is_built(monkeypatch, capability, architecture):
    line = installed(monkeypatch, recipe_2(replace(H100, capability=capability)), broken=[WHEEL])
    assert f"FLASH_ATTN_CUDA_ARCHS={architecture} " in line


def test_version_3_is_built_without_its_ampere_kernels(monkeypatch):
    assert "FLASH_ATTENTION_DISABLE_SM80=TRUE" in installed(monkeypatch, recipe_3(H100))


@pytest.mark.parametrize(
    ("recipe_for", "changes", "words"),
    [
        (recipe_2, {"capability": (7, 5)}, "no kernels for compute capability 7.5"),
        (recipe_3, {"capability": (10, 0)}, "for Hopper"),
        (recipe_2, {"nvcc": None}, "nvcc is missing"),
        (recipe_3, {"nvcc": "13"}, "Install the CUDA 12 toolkit"),
        (recipe_2, {"needs_cxx20": True}, "without LATEST=1"),
    ],
)
def test_a_build_that_cannot_succeed_is_not_started(monkeypatch, recipe_for, changes, words):
    with pytest.raises(InputError, match=words):
        installed(monkeypatch, recipe_for(replace(H100, **changes)))
