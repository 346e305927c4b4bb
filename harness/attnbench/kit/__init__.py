"""Helpers for plugins: a case's mask, requests and pages in the forms that kernels take.

The names in `__all__` are public, and docs/reference/kit.md describes them. Importing the kit needs only the standard
library, so it works in every worker's environment. A function that returns NumPy arrays or torch tensors imports that
library when it is called.
"""

from attnbench.kit.batching import as_dense_batches
from attnbench.kit.fp8 import require_fp8_result
from attnbench.kit.masks import (
    NO_SUCH_MASK,
    Segments,
    band,
    key_counts,
    key_ranges,
    offsets,
    require_band,
    segments,
    total_bias,
)
from attnbench.kit.mixed_batches import request_kind, split_mixed_batch
from attnbench.kit.requests import key_places, key_spans, page_table, query_positions
from attnbench.kit.scores import modified_scores
from attnbench.kit.selection import selected_rows, selection_counts, selection_mask, selection_table
from attnbench.kit.sequences import each_sequence
from attnbench.kit.torch_masks import additive_mask, block_mask, int32, make_block_mask, marking_empty_rows
from attnbench.kit.torch_selection import selected_blocks
from attnbench.kit.varlen import on_packed_tokens, selecting_outputs, varlen_arguments

__all__ = [
    "NO_SUCH_MASK",
    "Segments",
    "additive_mask",
    "as_dense_batches",
    "band",
    "block_mask",
    "each_sequence",
    "int32",
    "key_counts",
    "key_places",
    "key_ranges",
    "key_spans",
    "make_block_mask",
    "marking_empty_rows",
    "modified_scores",
    "offsets",
    "on_packed_tokens",
    "page_table",
    "query_positions",
    "request_kind",
    "require_band",
    "require_fp8_result",
    "segments",
    "selected_blocks",
    "selected_rows",
    "selecting_outputs",
    "selection_counts",
    "selection_mask",
    "selection_table",
    "split_mixed_batch",
    "total_bias",
    "varlen_arguments",
]
