"""The exceptions that are part of normal operation, and their wording."""

import difflib
import enum
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# What libraries add to their errors, whatever the cause.
_BOILERPLATE = re.compile(
    r"Set TORCHDYNAMO_VERBOSE=1 .*?(?:\+dynamo\"|$)|Set TORCH_LOGS=.*?for more information"
    r"|You can suppress this exception and fall back to eager .*?= True"
    r"|CUDA kernel errors might be asynchronously reported .*?(?:device-side assertions\.|$)"
    r"|Search for `cudaError\w+' in \S+ for more information\."
    r"|(?:Process \d+ has|Including non-PyTorch memory,) .*?(?:cuda\.html\S*\)|(?= Log: )|$)"
    r"|-+ For simplicity, JAX has removed its internal frames .*?to include these\."
)


class Unsupported(Exception):
    """Raised by a plugin that cannot do a case. The message becomes the row's reason."""


class Spoilt(Unsupported):
    """The attempt has left the process unusable, so it must be restarted."""


class Limit(enum.StrEnum):
    """Whose limit makes a case unsupported. A reason starts with it."""

    LIBRARY = "library limit"
    BUILD = "build limit"
    PLUGIN = "plugin limit"


class WrongResult(RuntimeError):
    """A kernel failed the check against float64. `cause` is the mistake behind it, if one is known."""

    def __init__(self, reason: str, cause: str | None = None) -> None:
        super().__init__(reason)
        self.cause = cause


class CaseCodeError(Exception):
    """A function that is part of the case, such as a custom mask, is at fault, and not the backend that called it."""


class PluginError(Exception):
    """A plugin breaks the protocol."""


class InputError(Exception):
    """An error that the user can fix. The message names the cause and the remedy."""


def unknown(what: str, given: object, valid: Iterable[str]) -> InputError:
    choices = sorted(valid)
    nearest = difflib.get_close_matches(str(given).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f"Choose from: {', '.join(choices)}." if choices else "There are none; remove it."
    return InputError(f"unknown {what} {given!r}.{hint} {listing}")


def shortened(error: str, most: int) -> str:
    """Returns an error on one line, without boilerplate.

    A long one keeps both ends, since compilers put the cause last.
    """
    line = " ".join(_BOILERPLATE.sub("", " ".join(error.split())).split())
    return line if len(line) <= most else f"{line[: most // 2]} ... {line[-(most // 2) :]}"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where an input error was found."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from None
