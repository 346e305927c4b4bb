"""cuDNN's chunked kernels for gdn and kda. They take every batch as tokens end to end, and have their own gradients."""

import importlib
from typing import Any

import torch

import attnbench
from _cudnn_choice import needs_equal_heads, require_linear
from attnbench.kit import int32, offsets


def linear(case: attnbench.Case) -> attnbench.Kernel:
    require_linear(case, capability := torch.cuda.get_device_capability())
    operations = importlib.import_module("cudnn.linear_attention.ops")  # it is large, and most cases do without it
    kernel = operations.gated_delta_net if case.operator == "gdn" else operations.kimi_delta_attention
    starts, is_repeated = int32(offsets(case.q_lens)), needs_equal_heads(case, capability)
    attnbench.note(detail="q and k repeated" if is_repeated else None)

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None) -> Any:
        if is_repeated:
            q, k = (x.repeat_interleave(case.group, 2) for x in (q, k))
        tokens = (x.flatten(0, 1) for x in (q, k, v, g, beta))
        out, final_state = kernel(*tokens, starts, scale=case.scale, initial_state=state, output_final_state=case.state)
        return (out.view(v.shape), final_state) if case.state else out.view(v.shape)

    return attnbench.Kernel(run, conventions=("state_vk",))
