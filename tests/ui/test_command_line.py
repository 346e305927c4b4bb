"""What all commands share: lists of backends, and `--version`."""

import tomllib

import pytest

from attnbench.errors import InputError
from stored_rows import invoke
from support import RIGHT_NUMPY, ROOT


def planned_backends(*arguments):
    return (
        invoke("compare", "--device", "cpu", "--seq", "8", "--dry-run", *arguments).stdout.split("Backends")[1].split()
    )


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("torch-sdpa,jax-xla", ["torch-sdpa", "jax-xla"]),
        ("torch-sdpa, mine.py@old", ["torch-sdpa", "mine@old"]),
        ("torch-[n,m]aive,jax-x*", ["torch-naive", "jax-xla"]),
        ("a,b/tile=1,2.py", ["tile=1,2"]),
        ("mine.py,a,b/tile=1,2.py@old,jax-xla", ["mine", "tile=1,2@old", "jax-xla"]),
    ],
)
def test_backends_may_be_a_comma_list(tmp_path, monkeypatch, given, names):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a,b").mkdir()
    for name in ("mine.py", "a,b/tile=1,2.py"):
        (tmp_path / name).write_text(RIGHT_NUMPY)
    assert planned_backends("--backend", given) == names


@pytest.mark.parametrize("command", ["compare --backend", "check", "check --backend", "doctor", "doctor --backend"])
def test_each_command_names_the_bad_entry_of_a_list(command):
    with pytest.raises(InputError, match="unknown backend 'nothing'"):
        invoke(*command.split(), "torch-sdpa,nothing", "--device", "cpu")
    with pytest.raises(InputError, match="empty entry"):
        invoke(*command.split(), "torch-sdpa,", "--device", "cpu")


def test_the_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert invoke("--version").stdout == f"attnbench {project['version']}\n"
