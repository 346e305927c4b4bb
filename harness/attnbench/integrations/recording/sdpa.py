"""Records PyTorch's SDPA, the kernels that compiled code calls in its place, and `nn.MultiheadAttention`."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend
from torch.utils._python_dispatch import _disable_current_modes

from attnbench.integrations import observing
from attnbench.integrations.cases import Inexpressible, case_of
from attnbench.integrations.known_backends import SDPA, SDPA_KERNELS, SDPA_UNFUSED, SDPA_WITH_MASK
from attnbench.integrations.masks import MaskCache
from attnbench.integrations.recording.descriptions import Descriptions
from attnbench.integrations.recording.recorder import CallTally, Description, Recorder, described
from attnbench.integrations.recording.torch_timing import mark, recorded
from attnbench.integrations.sdpa_arguments import SdpaArguments
from attnbench.problem.case import Case, properties

_HIDDEN = "it calls one of SDPA's inner kernels, as jagged tensors, vmap and varlen_attn do, which hides its arguments"
_COMPILED_EARLIER = (
    "Attention ran in code that was compiled before the recording began, and those calls are not counted. "
    "Begin the recording before the first call, as `attnbench profile` does."
)
_ON_A_CPU = (torch._C._get_flash_sdp_enabled, torch._C._get_math_sdp_enabled)
_ON_A_GPU = (*_ON_A_CPU, torch._C._get_mem_efficient_sdp_enabled, torch._C._get_cudnn_sdp_enabled)
_BACKENDS = {getattr(SDPBackend, kernel).value: backend for backend, kernel in SDPA_KERNELS.items()}
_FLAGS = ("none", "causal", "causal-top-left")  # the masks for which SDPA needs no tensor
_MOST_AWAITED = 4096  # forward passes in compiled code whose backward pass may still come


class SdpaListener(observing.CallListener):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.descriptions, self._masks = recorder, Descriptions(), MaskCache()
        self.thread = threading.local()  # `seen` counts the calls within a compiled graph that is running
        self.has_graphs = False  # whether any graph with attention was seen as it was compiled
        self._awaited: dict[object, CallTally] = {}
        self._has_kernels = False
        self._unseen: set[str] = set()

    def on_sdpa(self, arguments: SdpaArguments, run: Callable[[], Any]) -> Any:
        out, _ = self._record(arguments, run)
        if self._awaited:
            self._awaited.pop(_identity(out), None)  # its memory may have held a compiled call's result before
        return out

    def on_kernel(self, name: str, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        if name.endswith("_backward"):
            return self._backward(arguments["out"], run)
        if name == observing.MHA_FAST_PATH:  # its time includes the projections, so it is not taken
            return self._untimed(arguments["query"], run, lambda: case_of_sdpa(_of_multi_head(**arguments)))
        if name not in observing.FUSED_KERNELS:
            is_in_a_graph = getattr(self.thread, "seen", None) is not None  # which then accounts for the call
            return run() if is_in_a_graph else self._untimed(next(iter(arguments.values())), run, _hidden)
        self._has_kernels = True
        given = {key: value for key, value in arguments.items() if key in SdpaArguments._fields}
        call = SdpaArguments(**given)._replace(attn_mask=arguments.get("attn_bias", given.get("attn_mask")))
        # Unlike SDPA and its other kernels, the GPU's flash kernel aligns `is_causal` with the last key.
        is_lower_right = call.is_causal and name == "_scaled_dot_product_flash_attention"
        outputs, tallies = self._record(call, run, **{"mask": "causal"} if is_lower_right else {})
        self._awaited[_identity(outputs[0])] = tallies[0]
        if len(self._awaited) > _MOST_AWAITED:
            del self._awaited[next(iter(self._awaited))]
        return outputs

    def on_unseen(self, what: str) -> None:
        if not torch.compiler.is_compiling():
            self._unseen.add(what)

    def close(self) -> None:
        is_missed = observing.FLEX in self._unseen or (self._unseen and not self._has_kernels)
        if is_missed and not self.has_graphs:
            self.recorder.notes[_COMPILED_EARLIER], self.recorder.has_hidden_calls = None, True

    def _record(self, call: SdpaArguments, run: Callable[[], Any], **others: str) -> tuple[Any, Any]:
        def read() -> list[tuple[Description, str]]:
            with torch._C.DisableTorchFunction():
                contents = [] if call.attn_mask is None else [call.attn_mask]
                on_gpu = device.type == "cuda"  # there `descriptions` spares the reading, and no copy of a mask is kept
                describe = functools.partial(case_of_sdpa, call, None if on_gpu else self._masks, **others)
                description = self.descriptions.get((call.signature(), *others), contents, describe, on_gpu)
                return [(description, _backend_in_use(call, description))]

        if getattr(self.thread, "seen", None) is not None:
            self.thread.seen += 1
        with torch._C.DisableTorchFunction():
            device = call.query.device
        return recorded(self.recorder, device, run, read)

    def _untimed(self, tensor: Any, run: Callable[[], Any], read: Callable[[], Case]) -> Any:
        return recorded(self.recorder, tensor.device, run, lambda: [(described(read), SDPA)], is_timed=False)[0]

    def _backward(self, out: Any, run: Callable[[], Any]) -> Any:
        """In compiled code, only the saved result ties a backward kernel to its forward call."""
        if not (self._awaited and (tally := self._awaited.pop(_identity(out), None))):
            return run()
        start, gradients = mark(out.device), run()
        tally.backward.count += 1
        self.recorder.add_time(tally.backward, start, mark(out.device))
        return gradients


def case_of_sdpa(arguments: SdpaArguments, masks: MaskCache | None = None, **others: str) -> Case:
    """`others` are properties that the arguments do not give."""
    with observing.hidden_from_program():
        call = arguments.describe(masks)
        if call.tensors["q"].dtype == torch.float64:
            raise Inexpressible("it is in float64, in which attnbench compares no backends")
        learns_bias = bool(call.case.bias) and arguments.attn_mask.requires_grad
    if not (learns_bias or others):
        return call.case
    values = properties(call.case) | {"bias_gradient": learns_bias, "phase": "fwdbwd" if learns_bias else "fwd"}
    return case_of(**values | others)


def _backend_in_use(call: SdpaArguments, case: Description) -> str:
    """Returns the backend that measures what the program ran, which may be worse than SDPA at its best."""
    if isinstance(case, str):
        return SDPA
    is_pinned = not all(is_enabled() for is_enabled in (_ON_A_CPU if call.query.is_cpu else _ON_A_GPU))
    if (is_irregular := _has_irregular_shapes(call)) or is_pinned:
        with _disable_current_modes(), contextlib.suppress(RuntimeError, KeyError):
            choice = torch._fused_sdp_choice(*call[:6], scale=call.scale, enable_gqa=call.enable_gqa)
            if is_irregular and choice == SDPBackend.MATH.value:
                return SDPA_UNFUSED
            if is_pinned:
                return _BACKENDS[choice]
    return SDPA_WITH_MASK if call.attn_mask is not None and not case.bias and case.mask.kind in _FLAGS else SDPA


def _has_irregular_shapes(call: SdpaArguments) -> bool:
    """A case has four axes and broadcasts nothing, so SDPA may choose a better kernel for it than for this call."""
    q, k, v, mask = call[:4]
    if any(x.ndim != 4 for x in (q, k, v)) or (type(mask) is torch.Tensor and mask.ndim not in (2, 4)):
        return True
    return not len(q) == len(k) == len(v) or (q.shape[1] != k.shape[1] and not call.enable_gqa)


def _identity(out: Any) -> object:
    with torch._C.DisableTorchFunction():
        has_memory = type(out) is torch.Tensor and not out.is_nested and torch._C._has_storage(out)
        return (out.data_ptr(), out.shape) if has_memory else None


def _hidden() -> Case:
    raise Inexpressible(_HIDDEN)


def _of_multi_head(
    query: Any, num_head: int, mask: Any = None, mask_type: int | None = None, **_: Any
) -> SdpaArguments:
    """The fast path serves only self-attention. Its mask is nonzero where a key is hidden, and type 1 is padding."""
    if query.is_nested:
        raise Inexpressible(
            "nn.TransformerEncoder packed the batch into nested tensors. Pass enable_nested_tensor=False"
        )
    q = query.unflatten(-1, (num_head, -1)).transpose(1, 2)
    return SdpaArguments(q, q, q, None if mask is None else (mask[:, None, None] if mask_type == 1 else mask) == 0)
