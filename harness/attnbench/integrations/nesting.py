"""Attention functions call each other, and only a thread's outermost call is the program's."""

import threading

_thread = threading.local()


def is_attending() -> bool:
    return getattr(_thread, "is_attending", False)


class Attending:
    """Marks the thread's outermost attention call. It is no generator, since it runs around every call."""

    def __enter__(self) -> None:
        _thread.is_attending = True

    def __exit__(self, *_: object) -> None:
        _thread.is_attending = False
