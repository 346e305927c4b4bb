"""Where the built-in backends and scenarios are: inside the package when installed, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parents[1]


def builtin_backends() -> dict[str, Path]:
    return _by_name("backends", "*.py")


def builtin_scenarios() -> dict[str, Path]:
    return _by_name("scenarios", "*.toml")


def _by_name(folder: str, pattern: str) -> dict[str, Path]:
    paths = sorted((_ROOT / folder).glob(pattern), key=lambda path: path.stem)
    return {path.stem: path for path in paths if not path.name.startswith(("_", "."))}
