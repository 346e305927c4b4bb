"""FlashInfer's linear attention: a chunked kernel for the prefill of gdn, and recurrent ones for decoding."""

import importlib
from typing import Any

import torch

import attnbench
from _flashinfer import flashinfer
from attnbench.kit import offsets


def chunked(case: attnbench.Case) -> attnbench.Kernel:
    starts = torch.tensor(offsets(case.q_lens))
    lengths = {"cu_seqlens": starts.to(attnbench.device()), "cu_seqlens_cpu": starts, "max_seqlen": case.seq}

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None) -> Any:
        tokens = (x.flatten(0, 1).contiguous() for x in (q, k, v, g, beta))
        result = flashinfer.chunk_gated_delta_rule(
            *tokens, scale=case.scale, initial_state=state, output_final_state=case.state, **lengths
        )
        return (result[0].view(v.shape), result[1]) if case.state else result.view(v.shape)

    attnbench.note(detail="chunked")
    return attnbench.Kernel(run, conventions=("state_vk", "gate_decay"))


def recurrent(case: attnbench.Case) -> attnbench.Kernel:
    """Both kernels update the state in place."""
    decoding = importlib.import_module("flashinfer.gdn_decode")  # the package does not import it
    zeros = torch.zeros(case.heads, device=attnbench.device())

    def gdn(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any) -> Any:
        gates = {"A_log": zeros, "a": g, "dt_bias": zeros, "b": beta}
        return decoding.gated_delta_rule_decode_pretranspose(
            q, k, v, state, **gates, scale=case.scale, output=torch.empty_like(v), use_qk_l2norm=False
        )

    def kda(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any) -> Any:
        return flashinfer.recurrent_kda(
            q, k, v, g.bfloat16(), beta.bfloat16(), scale=case.scale, initial_state=state, use_qk_l2norm_in_kernel=False
        )

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None) -> Any:
        tokens = (x.contiguous().view(case.batch, 1, *x.shape[2:]) for x in (q, k, v, g, beta))
        out = step(*tokens, state)[0].view(v.shape)
        return (out, state) if case.state else out

    step: Any = gdn if case.operator == "gdn" else kda
    attnbench.note(detail="recurrent" if step is gdn else "recurrent, gates rounded to bfloat16")
    return attnbench.Kernel(run, conventions=("state_vk", *(("gate_softplus", "beta_logit") if step is gdn else ())))
