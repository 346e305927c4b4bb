"""The built-in backends and scenarios, by name."""

from pathlib import Path

from attnbench.paths import BUILT_IN


def builtin_backends() -> dict[str, Path]:
    return _by_name("backends", "*/*.py")


def builtin_scenarios() -> dict[str, Path]:
    return _by_name("scenarios", "*.toml")


def _by_name(folder: str, pattern: str) -> dict[str, Path]:
    paths = sorted((BUILT_IN / folder).glob(pattern), key=lambda path: path.stem)
    return {path.stem: path for path in paths if not path.name.startswith(("_", "."))}
