"""Attention functions call each other, and only a thread's outermost call is the program's."""

import contextlib
import threading
from collections.abc import Iterator

_thread = threading.local()


def is_attending() -> bool:
    return getattr(_thread, "is_attending", False)


@contextlib.contextmanager
def attending() -> Iterator[bool]:
    """Yields whether this is the thread's outermost attention call."""
    was_attending, _thread.is_attending = is_attending(), True
    try:
        yield not was_attending
    finally:
        _thread.is_attending = was_attending
