"""The property that gives a case the values of a file. `inputs/file.py` reads them."""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench.errors import InputError
from attnbench.problem.definitions import Property

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase

SUFFIXES = (".safetensors", ".npz")


def _parse(value: Any) -> str | None:
    if (text := str(value).strip()).lower() == "none":
        return None
    if not (text.lower().endswith(SUFFIXES) or os.path.isdir(path_of(text))):  # noqa: PTH112
        raise InputError(f"{text!r} is neither a .safetensors or .npz file, nor a folder. Check the path.")
    return text


def _needs_a_dense_batch(case: SoftmaxCase) -> str | None:
    if case.inputs and (case.packed or case.latent):
        return "--inputs holds a dense batch. Remove --requests, --page-size and --latent."
    if case.inputs and (case.logit_gain != 1 or case.logit_shift or case.value_outlier):
        return "--inputs gives the values. Remove --logit-gain, --logit-shift and --value-outlier."
    return None


INPUTS = Property(
    "inputs",
    str,
    _parse,
    None,
    "Real values of q, k and v, from a `.safetensors` or `.npz` file, or a folder of such files.",
    label="{}",
    default_help="random values from the seed",
    objection=_needs_a_dense_batch,
)


def path_of(spelling: str) -> Path:
    return Path(os.path.expanduser(spelling))  # noqa: PTH111 (Path's own raises for an unknown user)


def digest_of(spelling: str) -> str:
    if not os.path.isfile(path := path_of(spelling)):  # noqa: PTH113
        raise InputError(f"there is no file {spelling}. Check the path.")
    status = path.stat()
    return _digest(path.resolve(), status.st_mtime_ns, status.st_size)


@functools.cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
