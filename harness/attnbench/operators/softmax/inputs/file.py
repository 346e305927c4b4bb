"""Reading a user's q, k and v. Nothing in the file is executed."""

import contextlib
import difflib
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attnbench.errors import InputError, located
from attnbench.operators.softmax.input_files import path_of
from attnbench.problem import parsers
from attnbench.problem.storage import LAYOUTS
from attnbench.text import require_size

MOST_BYTES = 8 << 30
SETTINGS = ("layout", "mask", "scale", "softcap")
_ARRAYS = ("q", "k", "v", "bias", "sinks")
_CAUSAL_FLAGS = ("causal", "is_causal")
# These entries cannot change the result. Any other one that is not used is refused.
_IGNORED = (
    *("o", "out", "output", "lse", "dq", "dk", "dv"),
    *("format", "name", "model", "layer", "step", "source", "date", "version", "note", "comment", "description"),
)
_MASK_REMEDY = (
    "Name the mask in a text entry, such as mask='causal', or save it as `bias`: 0 where a key is visible, and -30000 "
    "where it is hidden."
)
_DTYPES = ("float16", "bfloat16", "float32", "float64")
_MOST_HEADS = 128  # in models. More than that, on fewer tokens, is likelier the other layout.


@dataclass(frozen=True)
class InputFile:
    arrays: dict[str, Any]  # as stored, with the reference's four axes
    settings: dict[str, str]


def read_input_file(spelling: str) -> InputFile:
    path = path_of(spelling)
    with located(spelling):
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        require_size(path, MOST_BYTES)
        arrays, settings = _npz(path) if path.suffix.lower() == ".npz" else _safetensors(path)
        for name in "qkv":
            if name not in arrays:
                raise InputError(f"it has no array {name}. Save q, k and v under those names.")
        for name, array in arrays.items():
            _require_numbers(name, array)
        arrays = _in_reference_layout(arrays, settings.pop("layout", None))
        return InputFile(arrays, _with_flags_as_mask(settings, arrays["q"].shape[2], arrays["k"].shape[2]))


def _safetensors(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            entries = [(name, file.get_tensor(name)) for name in _used(file.keys())]
            return _sorted_out([*entries, *((name, metadata[name]) for name in _used(metadata))])
    except (SafetensorError, OSError) as error:
        raise InputError(f"it is damaged, or not a safetensors file ({error}). Save it again.") from None
    except (AttributeError, TypeError):
        raise InputError("it holds a dtype that NumPy lacks. Save the real values, in bfloat16 or wider.") from None


def _npz(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(f"it unpacks to over {MOST_BYTES >> 30} GiB, which is the limit. Save fewer tokens.")
        with np.load(path, allow_pickle=False) as file:
            return _sorted_out([(name, file[name]) for name in _used(file)])
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, MemoryError) as error:
        raise InputError(f"it is damaged, or holds more than arrays ({error}). Save it with numpy.savez.") from None


def _used(names: Iterable[str]) -> list[str]:
    """Returns the names of the entries to read, and refuses any that attnbench does not know."""
    known, used = (*_ARRAYS, *SETTINGS, *_CAUSAL_FLAGS), [name for name in names if name not in _IGNORED]
    for name in used:
        if name not in known:
            nearest = [one for one in known if len(one) > 1 and one in name]
            nearest = nearest or difflib.get_close_matches(name, known, cutoff=0.7)
            remedy = _MASK_REMEDY if "mask" in name else f"If it is `{nearest[0]}`, rename it." if nearest else ""
            raise InputError(
                f"attnbench cannot use its entry `{name}`, which could change the result. "
                + (remedy or f"Remove it, or use one of these names: {', '.join(known)}.")
            )
    return used


def _sorted_out(entries: list[tuple[str, Any]]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the arrays, and the settings as text."""
    arrays, settings = {}, {}
    for name, entry in entries:
        value = np.asarray(entry)
        if name in arrays or name in settings:
            raise InputError(f"it has `{name}` twice. Keep one.")
        if name in _ARRAYS:
            arrays[name] = value[None, None] if name == "bias" and value.ndim == 2 else value
        elif name == "mask" and value.dtype.kind not in "US":
            raise InputError(f"its `mask` is an array, and libraries disagree on what its values mean. {_MASK_REMEDY}")
        elif value.size != 1:
            raise InputError(f"its `{name}` has shape {value.shape}. Save a single value.")
        else:
            settings[name] = value.item().decode() if value.dtype.kind == "S" else str(value.item())
    return arrays, settings


def _with_flags_as_mask(settings: dict[str, str], seq: int, kv_seq: int) -> dict[str, str]:
    found = {name: text for name, text in settings.items() if name not in _CAUSAL_FLAGS}
    for flag in (flag for flag in _CAUSAL_FLAGS if flag in settings):
        with located(f"its `{flag}`"):
            mask = (
                "causal" if parsers.switch({"0": "false", "1": "true"}.get(settings[flag], settings[flag])) else "none"
            )
        if mask == "causal" and seq != kv_seq:
            raise InputError(
                f"its `{flag}` is ambiguous with {seq} queries and {kv_seq} keys. Replace it with mask='causal', as "
                "flash-attn aligns it, or with mask='causal-top-left', as PyTorch's SDPA does."
            )
        if found.setdefault("mask", mask) != mask:
            raise InputError(f"its `{flag}` disagrees with its mask, which is {found['mask']}. Keep only `mask`.")
    return found


def _require_numbers(name: str, array: Any) -> None:
    if array.dtype.name not in _DTYPES:
        hint = "; only safetensors can hold bfloat16" if array.dtype.kind == "V" else ""
        raise InputError(f"{name} is {array.dtype}. Save it as one of {', '.join(_DTYPES)}{hint}.")
    if array.ndim != (axes := 1 if name == "sinks" else 4) or not array.size:
        raise InputError(f"{name} has shape {array.shape}. Give it {axes} axes, none of them empty.")
    if not np.isfinite(array).all():
        hint = ", and -30000 for a hidden key" if name == "bias" else ""
        raise InputError(f"{name} holds NaN or an infinity, so there is no correct result. Save finite values{hint}.")


def _in_reference_layout(arrays: dict[str, Any], layout: str | None) -> dict[str, Any]:
    shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    how = "set `layout` to BHSD or BSHD, in the metadata of safetensors or as an entry of the .npz"
    if layout is None and arrays["q"].shape[1] > max(_MOST_HEADS, arrays["q"].shape[2]):
        raise InputError(f"its layout cannot be inferred from the shapes ({shapes}): {how}.")
    if (layout := (layout or "BHSD").upper()) not in LAYOUTS:
        raise InputError(f"its layout is {layout!r}: {how}.")
    q, k, v = (arrays[name].swapaxes(1, 2) if layout == "BSHD" else arrays[name] for name in "qkv")
    (batch, heads, seq, head_dim), found = q.shape, {"q": q, "k": k, "v": v}
    with contextlib.suppress(ValueError):
        if "bias" in arrays:
            rows = (batch if len(arrays["bias"]) > 1 else 1, heads, seq)
            found["bias"] = np.broadcast_to(arrays["bias"], (*rows, k.shape[2]))
        if "sinks" in arrays:
            found["sinks"] = arrays["sinks"].reshape(1, heads, 1, 1)
        if k.shape[:3] == v.shape[:3] and (k.shape[0], k.shape[3]) == (batch, head_dim) and not heads % k.shape[1]:
            return found
    raise InputError(f"its shapes do not fit together as {layout} ({shapes}). Correct them, or {how}.")
