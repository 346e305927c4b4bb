"""From a user's file to its text. Python source is the exception: it follows Python's own rule."""

import contextlib
import logging
from pathlib import Path

from attnbench.errors import InputError

# Without a byte-order mark, the first of these encodings that fits is used. Latin-1 accepts every byte, so text in
# another code page never makes a file unreadable.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of lost characters when a file is merely empty


def require_size(path: Path, most: int) -> None:
    with contextlib.suppress(OSError):  # reading it says what is wrong
        if path.stat().st_size > most:
            raise _too_large(most)


def read_bytes(path: Path, most: int) -> bytes:
    """A plain file that is too large is refused unread. A pipe's size shows only in reading it."""
    require_size(path, most)
    try:
        with path.open("rb") as file:
            data = file.read() if path.is_file() else file.read(most + 1)
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from None
    if len(data) > most:
        raise _too_large(most)
    return data


def _too_large(most: int) -> InputError:
    limit = f"{most >> 30} GiB" if most >> 30 else f"{most >> 20} MiB"
    return InputError(f"it is too large: such a file may be {limit} at most. Check the path, or split the file.")


def decode(data: bytes) -> str:
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
