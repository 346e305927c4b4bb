"""What the backends that call FlexAttention share."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

import attnbench
from _flex_requests import Requests
from _torch_sinks import with_sinks
from attnbench.kit import block_mask, selected_blocks


def flex(case: attnbench.Case, compile: str, block_q: int, block_kv: int, kernel_options: dict[str, Any] | None) -> Any:
    if case.top_k and case.packed:
        raise attnbench.Unsupported("plugin limit: it selects keys in dense batches only")
    requests = Requests(case, block_q, block_kv) if case.packed else None
    options: dict[str, Any] = {"scale": case.scale, "enable_gqa": case.group > 1}
    options["kernel_options"] = _usual_options(case, requests, block_q) if kernel_options is None else kernel_options
    score_mod, with_lse = _score_mod(case, requests), case.lse
    blocks = [None if requests or case.top_k else _block_mask(case, block_q, block_kv)]

    def attend(q: Any, k: Any, v: Any, bias: Any = None, sinks: Any = None, selected: Any = None) -> Any:
        mask = blocks[0] if selected is None else selected
        if not with_lse and sinks is None:
            return flex_attention(q, k, v, score_mod(bias), mask, **options)
        out, extras = flex_attention(q, k, v, score_mod(bias), mask, return_aux=AuxRequest(lse=True), **options)
        out, lse = (out, extras.lse) if sinks is None else with_sinks(out, extras.lse, sinks)
        return (out, lse) if with_lse else out

    if compile == "off":
        attnbench.note(
            warning="not compiled: Flex then builds the whole score matrix; use torch.compile(flex_attention)"
        )

    def compiled(function: Any) -> Any:
        return function if compile == "off" else torch.compile(function, mode=compile, dynamic=False, fullgraph=True)

    call = compiled(attend)
    if case.top_k:
        mask_of = _selecting(case, block_q, block_kv, compiled)
        return lambda q, k, v, indices, **keywords: call(q, k, v, selected=mask_of(indices), **keywords)
    if not requests:
        return call

    def plan() -> None:
        blocks[0] = requests.block_mask()

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        result = call(requests.batched(q), k, v, **keywords)
        return tuple(map(requests.joined, result)) if with_lse else requests.joined(result)

    return attnbench.Kernel(run, store=requests.store, plan=plan)


def _usual_options(case: attnbench.Case, requests: Requests | None, block_q: int) -> dict[str, Any] | None:
    seq, options = requests.seq if requests else case.seq, dict[str, Any]()
    if seq < 128 and seq * case.group > block_q:
        options["FORCE_USE_FLEX_ATTENTION"] = True  # its decoding kernel needs a group's queries in one block
    if requests and requests.block[1] < 128:
        options["BLOCK_N"] = requests.block[1]
    if max(case.head_dim, case.value_dim) > 256:  # its default of three stages overflows an H100's shared memory
        options |= {"fwd_num_stages": 2, "fwd_num_warps": 8}
    return options or None


def _block_mask(case: attnbench.Case, block_q: int, block_kv: int) -> Any:
    # Below 128 queries Flex runs its decoding kernel, which spreads the keys over the GPU only given a block mask.
    if case.mask.same_as("none") and case.seq >= 128:
        attnbench.note(mask_path="native")
        return None
    return block_mask(case, block_q, block_kv)


def _selecting(
    case: attnbench.Case, block_q: int, block_kv: int, compiled: Callable[[Any], Any]
) -> Callable[[Any], Any]:
    """Returns the function from a call's indices to its `BlockMask`."""
    fixed, size = block_mask(case, block_q, block_kv), case.top_k_block or 1
    tables = compiled(selected_blocks(case, fixed))

    def block_mask_of(indices: Any) -> Any:
        table, *lists = tables(indices)

        def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
            return table[b, h if case.top_k_block else h * 0, i // size, j // size] & fixed.mask_mod(b, h, i, j)

        return BlockMask((case.seq, case.kv_seq), *lists, *[None] * (8 - len(lists)), (block_q, block_kv), mask_mod)

    return block_mask_of


def _score_mod(case: attnbench.Case, requests: Requests | None) -> Callable[[Any], Callable[..., Any] | None]:
    """From a call's bias to its score_mod."""
    own, softcap, mask, per_batch = case.score_mod, case.softcap, case.mask, case.bias == "full"
    slopes = torch.tensor(case.alibi_slopes, device=attnbench.device()) if case.alibi else None

    def given(bias: Any) -> Callable[..., Any] | None:
        def change(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
            if own:
                score = own(score, b, h, *(requests.within(b, i, j) if requests else (i, j)))
            if softcap:
                score = torch.tanh(score / softcap) * softcap
            if slopes is not None:
                score = score - slopes[h] * (requests.distance(b, i, j) if requests else mask.position(i) - j).abs()
            return score if bias is None else score + bias[b if per_batch else b * 0, h, i, j]

        return change if own or softcap or slopes is not None or bias is not None else None

    return given
