"""Helpers that a plugin calls from `prepare`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from attnbench.runtime.frameworks import Framework


@dataclass(frozen=True)
class Kernel:
    """What `prepare` returns when a function is not enough.

    `store(k, v)` puts a paged cache into the library's own format, untimed, and `run` gets the pair that it returns.
    `plan()` is the host's work for each step of an engine. It runs before the first call, and is timed by itself.
    `conventions` replaces the plugin's CONVENTIONS for this case.
    """

    run: Callable[..., Any]
    backward: Callable[..., Any] | None = None
    store: Callable[[Any, Any], Any] | None = None
    plan: Callable[[], object] | None = None
    conventions: tuple[str, ...] | None = None


@dataclass
class Context:
    """The state that the worker shares with these helpers."""

    framework: Framework | None = None
    notes: dict[str, list[str]] = field(default_factory=dict)


context = Context()


def active_framework() -> Framework:
    """The plugin's framework; NumPy when a plugin is used outside the harness."""
    from attnbench.runtime.frameworks import open_framework

    return context.framework or open_framework("numpy", "cpu")


def device() -> str:
    """The kind of device that the inputs will be on: "cpu" or "cuda"."""
    return active_framework().device


def note(*, mask_path: str | None = None, detail: str | None = None, warning: str | None = None) -> None:
    """Put text in the row: how the mask is applied ("native", "block", "dense"), what ran, or a warning."""
    for column, text in (("mask_path", mask_path), ("detail", detail), ("warnings", warning)):
        if text and str(text) not in context.notes.setdefault(column, []):
            context.notes[column].append(str(text))
