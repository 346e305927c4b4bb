"""The calls of the xformers backends, as code for the scripts of `attnbench repro`. It must not import xformers."""

from typing import Any

import attnbench
from attnbench.kit import band, segments

Lines = list[str]

_IMPORTS = [
    "import ctypes",
    "import os",
    "",
    "# The xformers wheel needs CUDA 12's runtime, which a torch for CUDA 13 does not load.",
    'for library in (os.path.join(folder, "nvidia/cuda_runtime/lib/libcudart.so.12") for folder in sys.path):',
    "    if os.path.exists(library):",
    "        ctypes.CDLL(library)",
    "from xformers.ops import fmha",
]


def call(backend: str, case: attnbench.Case, options: dict[str, Any], notes: list[str]) -> tuple[Lines, Lines]:
    """Returns the imports, and the code that defines `attention(q, k, v)`."""
    family = backend.partition("-")[2]
    is_decoding = case.packed and case.seq == 1 and case.mask.same_as("none") and not case.needs_gradients
    if not family and (is_decoding if options.get("split_keys") is None else options["split_keys"]):
        raise attnbench.Unsupported("with its split-K op")
    if any(note.startswith("split into") for note in notes):
        raise attnbench.Unsupported("on a mixed batch")
    flag = None if "dense mask" in notes else _flag(case, family)
    setup = [f"mask = {flag}"] if flag else _dense(case)
    body = ["shape = (*q.shape[:3], -1)"]
    if flag and "BlockDiagonal" in flag:
        body.append("q, k, v = (x.flatten(0, 1)[None] for x in (q, k, v))")
    if case.group > 1:
        body.append(f"k, v = (x.unsqueeze(3).expand(-1, -1, -1, {case.group}, -1) for x in (k, v))")
        repeats = case.needs_gradients or not flag
        body.append("k, v = k.flatten(2, 3), v.flatten(2, 3)" if repeats else f"q = q.unflatten(2, (-1, {case.group}))")
    ops = f", op=(fmha.{family}.FwOp, fmha.{family}.BwOp)" if family else ""
    body += [f"out = fmha.memory_efficient_attention(q, k, v, mask, scale=scale{ops})", "return out.reshape(shape)"]
    return _IMPORTS, [*setup, "", "", "def attention(q, k, v):", *(f"    {line}" for line in body)]


def _flag(case: attnbench.Case, family: str) -> str | None:
    """The first of the plugin's flags that the op takes, or None for a dense mask."""
    kinds, mask, window = "fmha.attn_bias", case.mask, band(case)
    if case.packed:
        blocks = f"{kinds}.BlockDiagonalMask.from_seqlens({list(case.q_lens)}, {list(case.kv_lens)})"
        if window == (None, None):
            return blocks
        if window == (None, 0):
            return f"{blocks}.make_causal_from_bottomright()"
        if window and window[0] is not None and window[1] == 0:
            return f"{blocks}.make_local_attention_from_bottomright({window[0] + 1})"
        return None
    if mask.same_as("none"):
        return "None"
    if mask.same_as("causal-top-left"):
        return f"{kinds}.LowerTriangularMask()"
    if mask.same_as("causal") and case.seq < case.kv_seq:
        return f"{kinds}.LowerTriangularFromBottomRightMask()"
    if window:
        left, right = case.kv_seq if window[0] is None else window[0], window[1]
        if right or case.seq > case.kv_seq:
            return f"{kinds}.LocalAttentionFromBottomRightMask({left}, {right})"
        if not (family == "cutlass" and case.needs_gradients):
            return f"{kinds}.LowerTriangularFromBottomRightLocalAttentionMask({left + 1})"
        blocks = f"{kinds}.BlockDiagonalMask.from_seqlens([{case.seq}] * {case.batch})"
        return f"{blocks}.make_local_attention({left + 1})" if case.seq == case.kv_seq else None
    if not (cut := segments(case)):
        return None
    if case.seq == 1:
        raise attnbench.Unsupported("for one query under this mask")
    if cut.causal and not all(cut.kv_lens):
        raise attnbench.Unsupported("for queries without keys")
    blocks = f"{kinds}.BlockDiagonalMask.from_seqlens({cut.q_lens}, {cut.kv_lens})"
    return f"{blocks}.make_causal_from_bottomright()" if cut.causal else blocks


def _dense(case: attnbench.Case) -> Lines:
    shown = "seen[:, :, :1]" if case.mask.kind == "padding" else "seen"
    keys = case.mask.kv_seq
    lines = [f"mask = torch.where({shown}, 0, -torch.inf).to(q.dtype)"]
    if spare := -keys % 8:
        lines.append(f"mask = torch.nn.functional.pad(mask, (0, {spare}))[..., :{keys}]  # aligns its rows")
    return [*lines, f"mask = mask.expand({1 if case.packed else case.batch}, {case.heads}, {case.mask.seq}, -1)"]
