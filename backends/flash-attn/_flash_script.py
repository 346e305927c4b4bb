"""The calls of FlashAttention, as code for the scripts of `attnbench repro`. It must not import the library."""

from typing import Any

import attnbench
from attnbench.kit import Segments, band, offsets, segments

Lines = list[str]

_MODULES = {"flash-attn-2": "flash_attn", "flash-attn-3": "flash_attn_interface", "flash-attn-4": "flash_attn.cute"}


def call(backend: str, case: attnbench.Case, options: dict[str, Any], notes: list[str]) -> tuple[Lines, Lines]:
    """Returns the imports, and the code that defines `attention(q, k, v)`."""
    sides = band(case)
    cut = Segments(list(case.q_lens), list(case.kv_lens), causal=False) if sides else segments(case)
    if not cut or (case.packed and not sides) or "K/V cache" in notes:
        raise attnbench.Unsupported("under this mask")
    arguments: dict[str, Any] = {"causal": sides[1] == 0 if sides else cut.causal}
    if sides and sides not in ((None, None), (None, 0)):
        arguments["window_size"] = sides
    if backend == "flash-attn-3":
        splits = options.get("num_splits")
        arguments["num_splits"] = int(case.needs_gradients) if splits is None else splits
    arguments |= {name: value for name, value in options.items() if name in ("num_splits", "pack_gqa")}
    given = "softmax_scale=scale" + "".join(f", {name}={one!r}" for name, one in arguments.items() if one is not None)
    choices = []
    if backend == "flash-attn-4" and options.get("num_splits") is None and not case.needs_gradients:
        choices = ["splits = 0 if torch.cuda.get_device_capability()[0] in (10, 11) else 1  # 0 lets it choose"]
        given += ", num_splits=splits"
    out = "(out[0] if isinstance(out, tuple) else out)" if backend == "flash-attn-4" else "out"
    if sides and not case.packed:
        function, setup, body = "flash_attn_func", [], [f"out = flash_attn_func(q, k, v, {given})", f"return {out}"]
    else:
        function = "flash_attn_varlen_func"
        setup = [
            f"{name} = torch.tensor({offsets(lengths)}, dtype=torch.int32, device=q.device)"
            for name, lengths in (("cu_seqlens_q", cut.q_lens), ("cu_seqlens_k", cut.kv_lens))
            if not case.packed
        ]
        longest = f"max_seqlen_q={max(*cut.q_lens, 2 if 0 in cut.q_lens else 1)}, max_seqlen_k={max(cut.kv_lens)}"
        setup.append(f"sizes = dict(cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k, {longest})")
        body = [
            f"out = {function}(*(x.flatten(0, 1) for x in (q, k, v)), **sizes, {given})",
            f"return {out}.unflatten(0, q.shape[:2])",
        ]
    code = [*choices, *setup, "", "", "def attention(q, k, v):", *(f"    {line}" for line in body)]
    return [f"from {_MODULES[backend]} import {function}"], code
