"""Records PyTorch's SDPA, the kernels that compiled code calls in its place, and `nn.MultiheadAttention`."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from attnbench.integrations import observing
from attnbench.integrations.calls import Inexpressible
from attnbench.integrations.known_backends import SDPA, SDPA_KERNELS
from attnbench.integrations.masks import MaskCache
from attnbench.integrations.recording.descriptions import Descriptions
from attnbench.integrations.recording.recorder import CallTally, Description, Recorder, case_of, described
from attnbench.integrations.recording.torch_timing import mark, recorded
from attnbench.integrations.sdpa_arguments import SdpaArguments
from attnbench.problem.case import Case, properties

_UNDER_A_TRANSFORM = "SDPA ran on jagged tensors, or under a transform such as vmap, which hides its arguments"
_COMPILED_EARLIER = (
    "Attention ran in code that was compiled before the recording began, and those calls are not counted. "
    "Begin the recording before the first call, as `attnbench profile` does."
)
_IS_ENABLED = {
    "FLASH_ATTENTION": torch.backends.cuda.flash_sdp_enabled,
    "EFFICIENT_ATTENTION": torch.backends.cuda.mem_efficient_sdp_enabled,
    "CUDNN_ATTENTION": torch.backends.cuda.cudnn_sdp_enabled,
    "MATH": torch.backends.cuda.math_sdp_enabled,
}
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
        outputs, tallies = self._record(call, run, "causal" if is_lower_right else None)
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
            self.recorder.notes[_COMPILED_EARLIER] = None

    def _record(self, call: SdpaArguments, run: Callable[[], Any], mask: str | None = None) -> tuple[Any, Any]:
        def read() -> list[tuple[Description, str]]:
            with torch._C.DisableTorchFunction():
                contents = [] if call.attn_mask is None else [call.attn_mask]
                describe = functools.partial(case_of_sdpa, call, self._masks, mask)
                description = self.descriptions.get((call.signature(), mask), contents, describe, call.query.is_cuda)
            return [(description, _backend_in_use(device))]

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


def case_of_sdpa(arguments: SdpaArguments, masks: MaskCache | None = None, mask: str | None = None) -> Case:
    """`mask` is the spelling of a mask that the arguments do not give."""
    with observing.hidden_from_program():
        call = arguments.describe(masks)
        if call.tensors["q"].dtype == torch.float64:
            raise Inexpressible("it is in float64, which no backend is compared in")
        learns_bias = bool(call.case.bias) and arguments.attn_mask.requires_grad
    values = properties(call.case) | {"bias_gradient": learns_bias, "phase": "fwdbwd" if learns_bias else "fwd"}
    return case_of(**values | {"mask": mask or values["mask"]})


def _backend_in_use(device: Any) -> str:
    """Where the program has left SDPA only one kernel, that kernel's backend measures what it runs."""
    on_a_cpu = ("FLASH_ATTENTION", "MATH")
    enabled = [
        backend
        for backend, kernel in SDPA_KERNELS.items()
        if _IS_ENABLED[kernel]() and (device.type != "cpu" or kernel in on_a_cpu)
    ]
    return enabled[0] if len(enabled) == 1 else SDPA


def _identity(out: Any) -> object:
    with torch._C.DisableTorchFunction():
        return (out.data_ptr(), out.shape) if type(out) is torch.Tensor and not out.is_nested else None


def _hidden() -> Case:
    raise Inexpressible(_UNDER_A_TRANSFORM)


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
