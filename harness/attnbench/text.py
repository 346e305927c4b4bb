"""From a user's file to its text. Python source is the exception: it follows Python's own rule."""

import math
from pathlib import Path

from attnbench.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from None


def decode(data: bytes) -> str:
    import charset_normalizer

    # No threshold: a table of figures and kernel names need not look like a language.
    found = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    if found is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(found)
