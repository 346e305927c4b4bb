"""Writing a report's files, whole or not at all."""

from pathlib import Path

from attnbench.results.store import SaveError, replace_file


def save(path: Path, content: bytes) -> None:
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, [content])
    except OSError as error:
        raise SaveError(f"cannot write {path}: {error.strerror}. Make room, or choose another place.") from None
