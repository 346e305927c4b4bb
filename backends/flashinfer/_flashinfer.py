"""FlashInfer's wrappers for softmax attention, each as a `Kernel` on flat queries and a pool of pages."""

import functools
import itertools
import operator
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

import attnbench
from attnbench.kit import int32, offsets, request_kind, require_band

# Its fa3 includes a header of cuRAND, which a slim toolkit lacks and torch's own CUDA packages have.
for header in (Path(folder, "nvidia/cu13/include/curand_kernel.h") for folder in sys.path):
    if header.exists():
        os.environ.setdefault("CPLUS_INCLUDE_PATH", str(header.parent))

import flashinfer as _library  # noqa: E402

flashinfer: Any = _library  # mypy takes the plugin of that name for it


class PagedBatch(NamedTuple):
    """The requests that a wrapper is planned for."""

    q_lens: Sequence[int]
    kv_lens: Sequence[int]
    pages: Any  # of all requests, end to end: int32, on the GPU
    page_size: int
    heads: int
    kv_heads: int
    causal: bool = False
    window_left: int = -1

    def table(self) -> tuple[Any, Any, Any]:
        """Returns the page table as CSR, and the keys in each request's last page. `plan` reads lengths on the host."""
        last = torch.tensor([(length - 1) % self.page_size + 1 for length in self.kv_lens], dtype=torch.int32)
        return _starts([-(-length // self.page_size) for length in self.kv_lens]), self.pages, last


def batch_of(case: attnbench.Case) -> PagedBatch:
    """Returns the paged batch of a case. Without a paged KV cache, each token counts as a page."""
    pages = int32(list(itertools.chain(*case.page_table) if case.page_size else range(sum(case.kv_lens))))
    return PagedBatch(case.q_lens, case.kv_lens, pages, case.page_size or 1, case.heads, case.kv_heads, *_mask(case))


def ragged(case: attnbench.Case, kernel: str) -> attnbench.Kernel:
    causal, window_left = _mask(case)
    wrapper, scales = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(_workspace(), backend=kernel), _scales(case)
    sizes = _starts(case.q_lens), _starts(case.kv_lens), case.heads, case.kv_heads, case.head_dim, case.value_dim
    for_each_head = []
    if case.dtype == "fp8":  # it reads these scales only as tensors
        heads = case.heads, case.kv_heads, case.kv_heads
        for_each_head = [
            torch.full((n,), scales.pop(name), device=attnbench.device())
            for name, n in zip([*scales], heads, strict=True)
        ]

    def run(q: Any, k: Any, v: Any) -> Any:
        return wrapper.run(q, k[:, 0], v[:, 0], *for_each_head, return_lse=case.lse, **scales)

    return attnbench.Kernel(run, plan=_plan(wrapper, *sizes, causal=causal, window_left=window_left, **_settings(case)))


def paged(case: attnbench.Case, kernel: str, batch: PagedBatch) -> attnbench.Kernel:
    if case.latent:
        return _latent(case, kernel, batch)
    settings, scales = _settings(case) | {"window_left": batch.window_left}, _scales(case)
    sizes = *batch.table(), batch.heads, batch.kv_heads, case.head_dim, batch.page_size
    is_trtllm, queries = kernel == "trtllm-gen", max(batch.q_lens)
    has_sink_wrapper = case.sinks and not is_trtllm
    # The decoding kernel of trtllm-gen also verifies drafts of one length.
    is_draft = is_trtllm and batch.causal and min(batch.q_lens) == queries and request_kind(case, queries) != "prefill"
    if (queries == 1 or is_draft) and case.value_dim == case.head_dim and not has_sink_wrapper:
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(_workspace(), use_tensor_cores=True, backend=kernel)
        plan = _plan(wrapper, *sizes, q_len_per_req=queries, **settings)
    else:
        if has_sink_wrapper:
            wrapper = _sink_wrapper(case, kernel, settings)
        else:
            wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(_workspace(), backend=kernel)
        plan = _plan(
            wrapper, _starts(batch.q_lens), *sizes, head_dim_vo=case.value_dim, causal=batch.causal, **settings
        )

    def run(q: Any, k: Any, v: Any, **sinks: Any) -> Any:
        out = q.new_empty(*q.shape[:2], case.value_dim, dtype=settings["o_data_type"])  # its own is filled with zeros
        if has_sink_wrapper:
            return wrapper.run(q, (k, v), sinks["sinks"], case.scale, out=out, return_lse=case.lse, **scales)
        return wrapper.run(q, (k, v), out=out, return_lse=case.lse, **scales, **sinks)

    return attnbench.Kernel(run, plan=plan, store=_heads_first if is_trtllm else None)


def cascaded(case: attnbench.Case) -> attnbench.Kernel:
    """All queries attend to the shared prefix at once, and each request to its own keys. The two are then merged."""
    if not (prefix := case.shared_prefix) or min(map(operator.sub, case.kv_lens, case.q_lens)) < prefix:
        raise attnbench.Unsupported("library limit: its cascade needs a shared prefix, before every query")
    causal, window_left = _mask(case)
    if window_left >= 0 or case.lse or case.sinks or case.top_k or case.latent or case.value_dim != case.head_dim:
        raise attnbench.Unsupported("library limit: its cascade is for plain attention, and returns no log-sum-exp")
    if _scales(case):
        raise attnbench.Unsupported("library limit: its cascade takes no FP8 scales")
    count, sizes = prefix // case.page_size, (case.page_size, case.heads, case.kv_heads)
    own_pages = int32([page for pages in case.page_table for page in pages[count:]])
    levels = (
        PagedBatch([sum(case.q_lens)], [prefix], int32(case.page_table[0][:count]), *sizes),
        PagedBatch(case.q_lens, [length - prefix for length in case.kv_lens], own_pages, *sizes),
    )
    wrapper = flashinfer.MultiLevelCascadeAttentionWrapper(len(levels), _workspace())
    plan = functools.partial(
        wrapper.plan,
        *zip(*((_starts(level.q_lens), *level.table()) for level in levels), strict=True),
        num_qo_heads=case.heads,
        num_kv_heads=case.kv_heads,
        head_dim=case.head_dim,
        page_size=case.page_size,
        causal=causal,
        sm_scale=case.scale,
        logits_soft_cap=case.softcap,
        q_data_type=getattr(torch, case.dtype),
    )
    attnbench.note(detail="cascade")
    return attnbench.Kernel(lambda q, k, v: wrapper.run(q, (k, v)), plan=plan)


def _latent(case: attnbench.Case, kernel: str, batch: PagedBatch) -> attnbench.Kernel:
    is_plain = not (case.softcap or case.sinks) and batch.window_left < 0
    if not is_plain or (case.kv_heads, case.value_dim) != (1, 512) or case.head_dim not in (512, 576):
        raise attnbench.Unsupported("library limit: its MLA is DeepSeek's, with no window, softcap or sinks")
    if case.k_scale != 1:
        raise attnbench.Unsupported("plugin limit: it passes no FP8 scales to the latent wrapper")
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(_workspace(), backend=kernel)
    (starts, pages, _), lengths = batch.table(), torch.tensor(batch.kv_lens, dtype=torch.int32)
    plan = _plan(
        wrapper,
        metadata=flashinfer.mla.MLAPlanMetadata.csr(_starts(batch.q_lens), starts, pages, lengths),
        num_heads=batch.heads,
        head_dim_ckv=case.value_dim,
        head_dim_kpe=case.head_dim - case.value_dim,
        page_size=batch.page_size,
        causal=batch.causal,
        sm_scale=case.scale,
        q_data_type=getattr(torch, case.dtype),
        kv_data_type=getattr(torch, case.dtype),
        query_layout="packed",
        kv_cache_layout="packed",
        lse_mode="base2" if case.lse else "none",
    )
    return attnbench.Kernel(lambda q, k, v: wrapper.run(query=q, kv_cache=k[:, :, 0], return_lse=case.lse), plan=plan)


def _plan(wrapper: Any, *arguments: Any, **keywords: Any) -> Callable[[], None]:
    def plan() -> None:
        wrapper.plan(*arguments, **keywords)
        attnbench.note(detail=wrapper._backend)  # it chooses by the lengths

    return plan


def _sink_wrapper(case: attnbench.Case, kernel: str, settings: dict[str, Any]) -> Any:
    if case.softcap or case.dtype == "fp8":
        raise attnbench.Unsupported("library limit: its sinks do not combine with a softcap or an FP8 q")
    fixed = {name: settings[name] for name in ("q_data_type", "kv_data_type", "window_left")}
    dims = {"head_dim_qk": case.head_dim, "head_dim_vo": case.value_dim}
    return flashinfer.BatchAttentionWithAttentionSinkWrapper(_workspace(), backend=kernel, **fixed, **dims)


def _heads_first(k: Any, v: Any) -> tuple[Any, Any]:
    """Engines keep each head's tokens of a page together for trtllm-gen. The shapes stay, and the strides change."""
    k, v = (x.transpose(1, 2).contiguous().transpose(1, 2) for x in (k, v))
    return k, v


def _settings(case: attnbench.Case) -> dict[str, Any]:
    result = getattr(torch, "bfloat16" if case.dtype == "fp8" else case.dtype)
    return {
        "q_data_type": result if case.q_scale == 1 else torch.float8_e4m3fn,
        "kv_data_type": result if case.k_scale == 1 else torch.float8_e4m3fn,
        "o_data_type": result,
        "sm_scale": case.scale,
        "logits_soft_cap": case.softcap,
    }


def _mask(case: attnbench.Case) -> tuple[bool, int]:
    """Returns `causal` and `window_left`."""
    left, right = require_band(case)
    if right or (right == 0 and case.seq > case.kv_seq):
        raise attnbench.Unsupported("plugin limit: it builds no custom mask, which this one needs")
    return right == 0, -1 if left is None else left


def _scales(case: attnbench.Case) -> dict[str, float]:
    return {name: scale for name in ("q_scale", "k_scale", "v_scale") if (scale := getattr(case, name)) != 1}


def _starts(lengths: Sequence[int]) -> Any:
    return torch.tensor(offsets(lengths), dtype=torch.int32)


@functools.cache
def _workspace() -> Any:
    return torch.zeros(512 << 20, dtype=torch.uint8, device=attnbench.device())
