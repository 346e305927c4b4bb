"""A case of softmax attention."""

import math
from dataclasses import dataclass, field

from attnbench.operators.softmax import serving
from attnbench.operators.softmax.features.alibi import slopes
from attnbench.operators.softmax.features.dropout import KeptWeights
from attnbench.operators.softmax.masks import Mask
from attnbench.operators.softmax.properties import LISTED
from attnbench.problem import pages, requests
from attnbench.problem.case import Case, with_fields
from attnbench.problem.dtypes import QUANTISED


@dataclass(frozen=True, kw_only=True)
@with_fields(LISTED)
class SoftmaxCase(Case):
    kv_heads: int
    kv_seq: int
    mask: Mask
    _kept: KeptWeights | None = field(default=None, repr=False)  # one kernel's dropout mask, known only to the judge
    _page_seed: int = field(default=0, repr=False)

    @property
    def group(self) -> int:
        """Query heads for each KV head."""
        return self.heads // self.kv_heads

    @property
    def query_blocks(self) -> int:
        """How many blocks of queries select their keys, with `top_k_block`."""
        return -(-self.seq // (self.top_k_block or 1))

    @property
    def selected_keys(self) -> float:
        """The most keys that a query selects, which is infinite without `top_k`."""
        return self.top_k * (self.top_k_block or 1) if self.top_k else math.inf

    @property
    def alibi_slopes(self) -> tuple[float, ...]:
        """One slope for each query head, as in the ALiBi paper."""
        return slopes(self.heads)

    @property
    def packed(self) -> bool:
        """Whether the requests' tokens lie end to end, as on ragged and paged cases."""
        return bool(self.requests or self.page_size)

    @property
    def kv_lens(self) -> tuple[int, ...]:
        """Each request's keys, those of its queries among them."""
        return requests.lengths(self.requests)[1] if self.requests else (self.kv_seq,) * self.batch

    @property
    def page_table(self) -> tuple[tuple[int, ...], ...]:
        """Each request's page numbers. Empty without pages."""
        if not self.page_size:
            return ()
        return pages.page_table(self.kv_lens, self.page_size, self.shared_prefix or 0, self._page_seed)

    @property
    def page_count(self) -> int:
        """The pages in the pool, of which some belong to no request."""
        return pages.page_count(self.kv_lens, self.page_size, self.shared_prefix or 0) if self.page_size else 0

    @property
    def q_scale(self) -> float:
        """A real value is the stored one times this, which is 1 unless the tensor is FP8."""
        return serving.Q_SCALE if self._has_fp8_queries else 1.0

    @property
    def k_scale(self) -> float:
        return serving.K_SCALE if QUANTISED in (self.dtype, self.kv_dtype) else 1.0

    @property
    def v_scale(self) -> float:
        return self.k_scale if self.latent or self.k_scale == 1 else serving.V_SCALE

    @property
    def _has_fp8_queries(self) -> bool:
        return self.dtype == QUANTISED
