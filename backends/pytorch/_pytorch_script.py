"""The calls of the PyTorch backends, as code for the scripts of `attnbench repro`. It must not import torch."""

from typing import Any

import attnbench
from attnbench.kit import Segments, band, offsets, segments

Lines = list[str]

_SWITCHES = {"flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn", "math": "math"}


def call(backend: str, case: attnbench.Case, options: dict[str, Any], notes: list[str]) -> tuple[Lines, Lines]:
    """Returns the imports, and the code that defines `attention(q, k, v)`."""
    if backend == "torch-varlen":
        return _varlen(case)
    if backend == "torch-flex":
        imports, code = _flex(case, options)
    elif backend == "torch-naive":
        imports, code = [], _naive(case)
    elif backend.startswith("torch-sdpa"):
        kernel = _SWITCHES.get(backend.rpartition("-")[2]) if options.get("fused", True) else "math"
        imports, code = _sdpa(case, kernel, options, notes)
    else:
        raise attnbench.Unsupported
    if (mode := options.get("compile", "default" if backend == "torch-flex" else "off")) != "off":
        code += ["", "", f"attention = torch.compile(attention, mode={mode!r}, dynamic=False, fullgraph=True)"]
    return imports, code


def _sdpa(case: attnbench.Case, kernel: str | None, options: dict[str, Any], notes: list[str]) -> tuple[Lines, Lines]:
    imports, arguments = ["from torch.nn.functional import scaled_dot_product_attention"], ""
    is_padded = len(set(zip(case.q_lens, case.kv_lens, strict=True))) > 1
    setup, body = _gathering(case) if case.packed else ([], [])
    has_a_flag = case.mask.same_as("none") or case.mask.same_as("causal-top-left")
    if is_padded or options.get("mask_tensor") or not has_a_flag:
        if "native mask" in notes:
            imports.append("from torch.nn.attention.bias import causal_lower_right")
            setup.append(f"mask = causal_lower_right({case.seq}, {case.kv_seq})")
        else:
            setup += _additive_mask(case, is_padded)
        arguments = ", mask"
    elif not case.mask.same_as("none"):
        arguments = ", is_causal=True"
    if case.group > 1 and ("K/V repeated" in notes or options.get("repeat_kv")):
        body.append(f"k, v = k.repeat_interleave({case.group}, 1), v.repeat_interleave({case.group}, 1)")
    elif "heads packed" in notes:
        body.append(f"q = q.reshape(len(q), {case.kv_heads}, {case.group}, -1)  # a group's query heads become rows")
    elif case.group > 1:
        arguments += ", enable_gqa=True"
    attend = f"scaled_dot_product_attention(q, k, v{arguments}, scale=scale)"
    attend += f".reshape(len(q), {case.heads}, 1, -1)" if "heads packed" in notes else ""
    if kernel:
        setup += [f"torch.backends.cuda.enable_{one}_sdp({one == kernel})" for one in _SWITCHES.values()]
    if case.packed:
        body.append(f"out = {attend}")
        attend = "out.swapaxes(1, 2).flatten(0, 1)[real_rows][None].swapaxes(1, 2)"
    return imports, setup + _function([*body, f"return {attend}"])


def _gathering(case: attnbench.Case) -> tuple[Lines, Lines]:
    setup = [
        "# The requests become one dense batch. They are padded at the front, with copies of their first token.",
        f"queries = cu_seqlens_q[1:, None] + torch.arange(-{case.seq}, 0, device=q.device)",
        f"keys = cu_seqlens_k[1:, None] + torch.arange(-{case.kv_seq}, 0, device=q.device)",
        "real_rows = (queries >= cu_seqlens_q[:-1, None]).flatten().nonzero()[:, 0]",
        "real_keys = keys >= cu_seqlens_k[:-1, None]",
        "queries, keys = queries.maximum(cu_seqlens_q[:-1, None]), keys.maximum(cu_seqlens_k[:-1, None])",
    ]
    gathered = "x[0].swapaxes(0, 1)[at].swapaxes(1, 2) for x, at in ((q, queries), (k, keys), (v, keys))"
    return setup, [f"q, k, v = ({gathered})"]


def _additive_mask(case: attnbench.Case, is_padded: bool) -> Lines:
    shown = "seen[:, :, :1]" if case.mask.kind == "padding" else "seen"
    if case.packed:
        shown = "(visible(0, 0, queries[:, :, None], keys[:, None]) & real_keys[:, None])[:, None]"
        shown += "" if is_padded else "[:1]"
    lines = [f"mask = torch.where({shown}, 0, -torch.inf).to(q.dtype)"]
    if spare := -case.kv_seq % 8:
        lines.append(f"mask = torch.nn.functional.pad(mask, (0, {spare}))[..., :{case.kv_seq}]  # aligns its rows")
    return lines


def _naive(case: attnbench.Case) -> Lines:
    setup, body = [], []
    if case.packed:
        return _naive_on_requests(case)
    if case.group > 1:
        body.append(f"k, v = k.repeat_interleave({case.group}, 1), v.repeat_interleave({case.group}, 1)")
    body.append("scores = (q * scale) @ k.transpose(2, 3)")
    if case.mask.same_as("none"):
        return _function([*body, "return scores.softmax(-1) @ v"])
    setup.append("empty = ~seen.any(-1, keepdim=True)  # a query that sees no key gives zeros")
    setup.append("hidden, has_empty_rows = ~seen & ~empty, bool(empty.any())")
    body.append("out = scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v")
    return setup + _function([*body, "return out.masked_fill(empty, 0) if has_empty_rows else out"])


def _naive_on_requests(case: attnbench.Case) -> Lines:
    """The plugin makes one call for all requests of equal lengths, which is this loop only if there are none."""
    if len(set(zip(case.q_lens, case.kv_lens, strict=True))) < case.batch or not band(case):
        raise attnbench.Unsupported("on these requests")
    setup = [
        "queries, keys = (list(map(slice, x.tolist(), x.tolist()[1:])) for x in (cu_seqlens_q, cu_seqlens_k))",
        "hidden = [~seen[:, :, own_q, own_k] for own_q, own_k in zip(queries, keys)]",
    ]
    body = [
        f"k, v, outs = k.repeat_interleave({case.group}, 1), v.repeat_interleave({case.group}, 1), []",
        "for own_q, own_k, own_hidden in zip(queries, keys, hidden):",
        "    scores = (q[:, :, own_q] * scale) @ k[:, :, own_k].transpose(2, 3)",
        "    outs.append(scores.masked_fill(own_hidden, -torch.inf).softmax(-1) @ v[:, :, own_k])",
        "return torch.cat(outs, 2)",
    ]
    return setup + _function(body)


def _flex(case: attnbench.Case, options: dict[str, Any]) -> tuple[Lines, Lines]:
    if case.packed or (case.mask.kind == "documents" and len(case.mask.lengths) > 1):  # it builds tables for these
        raise attnbench.Unsupported("on requests or unequal documents")
    block, kernel_options = (options.get("block_q", 128), options.get("block_kv", 128)), options.get("kernel_options")
    if kernel_options is None and case.seq < 128 and case.seq * case.group > block[0]:
        kernel_options = {"FORCE_USE_FLEX_ATTENTION": True}
    arguments = "scale=scale" + ", enable_gqa=True" * (case.group > 1)
    arguments += f", kernel_options={kernel_options!r}" if kernel_options else ""
    if case.mask.same_as("none") and case.seq >= 128:
        imports, setup = ["from torch.nn.attention.flex_attention import flex_attention"], []
    else:
        imports = ["from torch.nn.attention.flex_attention import create_block_mask, flex_attention"]
        sizes = f"{case.batch if case.mask.per_batch else 1}, 1, {case.seq}, {case.kv_seq}"
        create = "create_block_mask" if case.seq * case.kv_seq <= 2**26 else "torch.compile(create_block_mask)"
        setup, arguments = [f"blocks = {create}(visible, {sizes}, q.device, {block!r})"], f"None, blocks, {arguments}"
    return imports, setup + _function([f"return flex_attention(q, k, v, {arguments})"])


def _varlen(case: attnbench.Case) -> tuple[Lines, Lines]:
    if window := band(case):
        cut = Segments(list(case.q_lens), list(case.kv_lens), causal=False)
    elif found := segments(case):
        cut, window = found, (None, 0 if found.causal else None)
    else:
        raise attnbench.Unsupported("under this mask")
    setup = [
        f"{name} = torch.tensor({offsets(lengths)}, dtype=torch.int32, device=q.device)"
        for name, lengths in (("cu_seqlens_q", cut.q_lens), ("cu_seqlens_k", cut.kv_lens))
        if not case.packed
    ]
    setup.append(f"options = dict(scale=scale, window_size={tuple(-1 if side is None else side for side in window)})")
    if case.group > 1:
        setup.append('if "enable_gqa" in inspect.signature(varlen_attn).parameters:')
        setup.append('    options["enable_gqa"] = True')
    sizes = f"cu_seqlens_q, cu_seqlens_k, {max(*cut.q_lens, 2 if 0 in cut.q_lens else 1)}, {max(cut.kv_lens)}"
    body = [
        f"out = varlen_attn(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), {sizes}, **options)",
        "return out.unflatten(0, q.shape[:2])",
    ]
    imports = ["import inspect"] * (case.group > 1) + ["from torch.nn.attention.varlen import varlen_attn"]
    return imports, setup + _function(body)


def _function(body: Lines) -> Lines:
    return ["", "", "def attention(q, k, v):", *(f"    {line}" for line in body)]
