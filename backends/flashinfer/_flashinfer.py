"""FlashInfer's wrappers. Each function gives one, its `plan`, and its call on flat queries and a pool of pages."""

import functools
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import attnbench
from attnbench.kit import int32, offsets, require_band

# Its fa3 includes a header of cuRAND, which a slim toolkit lacks and torch's own CUDA packages have.
for header in (Path(folder, "nvidia/cu13/include/curand_kernel.h") for folder in sys.path):
    if header.exists():
        os.environ.setdefault("CPLUS_INCLUDE_PATH", str(header.parent))

import flashinfer as _library  # noqa: E402

flashinfer: Any = _library  # mypy takes the plugin of that name for it
Wrapped = tuple[Any, Callable[[], object], Callable[..., Any]]


def ragged(case: attnbench.Case, kernel: str) -> Wrapped:
    wrapper, scales = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(_workspace(), backend=kernel), _scales(case)
    sizes = _starts(case.q_lens), _starts(case.kv_lens), case.heads, case.kv_heads, case.head_dim, case.value_dim
    for_each_head = []
    if case.dtype == "fp8":  # it reads these scales only as tensors
        heads = case.heads, case.kv_heads, case.kv_heads
        for_each_head = [
            torch.full((n,), scales.pop(name), device="cuda") for name, n in zip([*scales], heads, strict=True)
        ]

    def call(q: Any, k: Any, v: Any) -> Any:
        return wrapper.run(q, k[:, 0], v[:, 0], *for_each_head, return_lse=case.lse, **scales)

    return wrapper, functools.partial(wrapper.plan, *sizes, causal=_is_causal(case), **_settings(case)), call


def paged(case: attnbench.Case, kernel: str) -> Wrapped:
    (starts, pages, last, page_size), settings, scales = _pages(case), _settings(case), _scales(case)
    sizes = starts, pages, last, case.heads, case.kv_heads, case.head_dim, page_size
    if case.seq == 1 and case.value_dim == case.head_dim and not case.sinks:
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(_workspace(), use_tensor_cores=True, backend=kernel)
        plan = functools.partial(wrapper.plan, *sizes, **settings)
    else:
        wrapper = _with_sinks(case, kernel) or flashinfer.BatchPrefillWithPagedKVCacheWrapper(
            _workspace(), backend=kernel
        )
        queries, causal = _starts(case.q_lens), _is_causal(case)
        plan = functools.partial(wrapper.plan, queries, *sizes, head_dim_vo=case.value_dim, causal=causal, **settings)

    def call(q: Any, k: Any, v: Any, sinks: Any = None) -> Any:
        return wrapper.run(q, (k, v), *([] if sinks is None else [sinks, case.scale]), return_lse=case.lse, **scales)

    return wrapper, plan, call


def latent(case: attnbench.Case, kernel: str) -> Wrapped:
    is_plain = not (case.softcap or case.sinks) and require_band(case)[0] is None
    if not is_plain or (case.kv_heads, case.head_dim, case.value_dim) != (1, 576, 512):
        raise attnbench.Unsupported("library limit: its latent attention is DeepSeek's, with no window, cap or sinks")
    if case.k_scale != 1:
        raise attnbench.Unsupported("plugin limit: it passes no FP8 scales to the latent wrapper")
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(_workspace(), backend=kernel)
    starts, pages, _, page_size = _pages(case)
    lengths = torch.tensor(case.kv_lens, dtype=torch.int32)
    plan = functools.partial(
        wrapper.plan,
        metadata=flashinfer.mla.MLAPlanMetadata.csr(_starts(case.q_lens), starts, pages, lengths),
        num_heads=case.heads,
        head_dim_ckv=case.value_dim,
        head_dim_kpe=case.head_dim - case.value_dim,
        page_size=page_size,
        causal=_is_causal(case),
        sm_scale=case.scale,
        q_data_type=getattr(torch, case.dtype),
        kv_data_type=getattr(torch, case.dtype),
        query_layout="packed",
        kv_cache_layout="packed",
        lse_mode="base2" if case.lse else "none",
    )
    return wrapper, plan, lambda q, k, v: wrapper.run(query=q, kv_cache=k[:, :, 0], return_lse=case.lse)


def _with_sinks(case: attnbench.Case, kernel: str) -> Any:
    if not case.sinks:
        return None
    if case.softcap or case.dtype == "fp8":
        raise attnbench.Unsupported("library limit: its sinks go with no softcap, and no FP8 q")
    fixed = {name: _settings(case)[name] for name in ("q_data_type", "kv_data_type", "window_left")}
    dims = {"head_dim_qk": case.head_dim, "head_dim_vo": case.value_dim}
    return flashinfer.BatchAttentionWithAttentionSinkWrapper(_workspace(), backend=kernel, **fixed, **dims)


def _settings(case: attnbench.Case) -> dict[str, Any]:
    result, (left, _) = getattr(torch, "bfloat16" if case.dtype == "fp8" else case.dtype), require_band(case)
    return {
        "q_data_type": result if case.q_scale == 1 else torch.float8_e4m3fn,
        "kv_data_type": result if case.k_scale == 1 else torch.float8_e4m3fn,
        "o_data_type": result,
        "sm_scale": case.scale,
        "logits_soft_cap": case.softcap,
        "window_left": -1 if left is None else left,
    }


def _is_causal(case: attnbench.Case) -> bool:
    if (right := require_band(case)[1]) or (right == 0 and case.seq > case.kv_seq):
        raise attnbench.Unsupported("plugin limit: it builds no custom mask, which this one needs")
    return right == 0


def _scales(case: attnbench.Case) -> dict[str, float]:
    return {name: scale for name in ("q_scale", "k_scale", "v_scale") if (scale := getattr(case, name)) != 1}


def _pages(case: attnbench.Case) -> tuple[Any, Any, Any, int]:
    """The table as CSR, the keys in each request's last page, and the page size. `plan` reads lengths on the host."""
    size = case.page_size or 1
    pages = list(itertools.chain(*case.page_table) if case.page_size else range(sum(case.kv_lens)))
    last = torch.tensor([(length - 1) % size + 1 for length in case.kv_lens], dtype=torch.int32)
    return _starts(tuple(-(-length // size) for length in case.kv_lens)), int32(pages), last, size


def _starts(lengths: tuple[int, ...]) -> Any:
    return torch.tensor(offsets(lengths), dtype=torch.int32)


@functools.cache
def _workspace() -> Any:
    return torch.zeros(512 << 20, dtype=torch.uint8, device="cuda")
