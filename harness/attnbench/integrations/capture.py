"""Saves the q, k and v of attention calls, as files for `--inputs`."""

import collections
import itertools
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import safetensors.torch

from attnbench.errors import InputError, shortened
from attnbench.integrations.calls import AttentionCall, Inexpressible
from attnbench.integrations.observing import MHA_FAST_PATH, CallListener, hidden_from_program
from attnbench.integrations.sdpa_arguments import SdpaArguments
from attnbench.operators.softmax.input_files import SUFFIXES

_FAST_PATH = (
    "the fast path of nn.MultiheadAttention (to capture it, use torch.backends.mha.set_fastpath_enabled(False))"
)
_DIRECT = "SDPA's kernels called directly, as they are by compiled code, vmap, jagged tensors and CausalBias on a GPU"


class CaptureFolder:
    def __init__(self, path: Path, limit_mib: float) -> None:
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(file.suffix.lower() in SUFFIXES for file in path.iterdir()):
                raise InputError(f"{path} already holds inputs, and they would be mixed or lost. Name a new folder.")
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}. Name another folder.") from None
        self._path, self._room = path, limit_mib * 2**20
        self.saved: list[Path] = []
        self.skipped = 0  # for lack of room

    def save(self, name: str, call: AttentionCall) -> bool:
        """Returns whether the call fitted within the limit."""
        if sum(tensor.nbytes for tensor in call.tensors.values()) > self._room:
            self.skipped += 1
            return False
        tensors = {name: x.detach().to("cpu", copy=True).contiguous() for name, x in call.tensors.items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise Inexpressible("its tensors hold NaN or an infinity")
        settings = {"layout": "BHSD", "mask": call.case.mask, "scale": call.case.scale, "softcap": call.case.softcap}
        data = safetensors.torch.save(tensors, {name: str(value) for name, value in settings.items() if value})
        path = self._path / f"{name}.safetensors"
        try:
            path.write_bytes(data)
        except OSError as error:
            path.unlink(missing_ok=True)
            raise InputError(
                f"cannot write to {self._path}: {error.strerror}. Make room, or lower the limit."
            ) from None
        self._room -= len(data)
        self.saved.append(path)
        return True


class SdpaCapture(CallListener):
    """Saves the chosen calls, and keeps a record of all that it leaves out."""

    def __init__(self, folder: CaptureFolder, chosen: Container[int] | None) -> None:
        self._folder, self._chosen, self._numbers = folder, chosen, itertools.count()
        self._left_out: collections.Counter[str] = collections.Counter()
        self._unseen: dict[str, None] = {}
        self._with_dropout = 0

    def on_sdpa(self, arguments: SdpaArguments, run: Callable[[], Any]) -> Any:
        out = run()  # first, so that a bad call raises its own error
        with hidden_from_program():
            self._save(arguments.describe)
        return out

    def on_kernel(self, name: str, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        if not name.endswith("_backward"):
            self.on_unseen(_FAST_PATH if name == MHA_FAST_PATH else _DIRECT)
        return run()

    def _save(self, read: Callable[[], AttentionCall]) -> None:
        number = next(self._numbers)
        try:
            if (self._chosen is None or number in self._chosen) and self._folder.save(
                f"call-{number:03}", call := read()
            ):
                self._with_dropout += call.case.dropout > 0
        except (Inexpressible, InputError) as error:
            self._left_out[str(error)] += 1
        except Exception as error:  # a failure of ours, such as a lack of memory, must not stop the program
            self._left_out[f"saving failed with {type(error).__name__}: {shortened(str(error), 200)}"] += 1

    def on_unseen(self, what: str) -> None:
        self._unseen[what] = None

    def omissions(self) -> list[str]:
        """Returns a phrase for each thing that the files lack. Each continues the words "attnbench.capture"."""
        found = [f"left out {_calls(count)}: {reason}" for reason, count in self._left_out.items()]
        found += [f"left out {what}" for what in self._unseen]
        if self._folder.skipped:
            found.append(f"left out {_calls(self._folder.skipped)} for lack of room: raise limit_mib, or choose calls")
        if self._with_dropout:
            found.append(f"left out the dropout of {_calls(self._with_dropout)}: the files hold attention without it")
        return found or ([] if self._folder.saved else ["saved nothing: no chosen call of SDPA was made"])


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count} calls"
