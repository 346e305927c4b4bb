"""One attention problem."""

from __future__ import annotations

import functools
import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from attnbench.problem import input_files, pages, requests, serving
from attnbench.problem.definitions import changed
from attnbench.problem.features.alibi import slopes
from attnbench.problem.masks import Mask, parse_mask
from attnbench.problem.masks.packed import Packed
from attnbench.problem.properties import LENGTHS, PROPERTIES, with_defaults


def _with_a_field_for_each_property(cls: type[Case]) -> type[Case]:
    typed = cls.__annotations__
    cls.__annotations__ = {name: typed.get(name, "Any") for name in PROPERTIES}
    return cls


@dataclass(frozen=True, kw_only=True)
@_with_a_field_for_each_property
class Case:
    """What a plugin's `prepare` receives. The harness makes these; plugins only read them."""

    batch: int
    heads: int
    kv_heads: int
    seq: int
    kv_seq: int
    head_dim: int
    value_dim: int
    dtype: str
    mask: Mask
    phase: str
    scale: float

    if TYPE_CHECKING:  # the other properties

        def __getattr__(self, name: str) -> Any: ...

    @property
    def group(self) -> int:
        """Query heads for each key/value head."""
        return self.heads // self.kv_heads

    @property
    def needs_gradients(self) -> bool:
        return self.phase != "fwd"

    @property
    def alibi_slopes(self) -> tuple[float, ...]:
        """One slope for each query head, as in the ALiBi paper."""
        return slopes(self.heads)

    @property
    def packed(self) -> bool:
        """Whether the requests' tokens lie end to end, as on ragged and paged cases."""
        return bool(self.requests or self.page_size)

    @property
    def q_lens(self) -> tuple[int, ...]:
        """Each request's queries."""
        return requests.lengths(self.requests)[0] if self.requests else (self.seq,) * self.batch

    @property
    def kv_lens(self) -> tuple[int, ...]:
        """Each request's keys, those of its queries among them."""
        return requests.lengths(self.requests)[1] if self.requests else (self.kv_seq,) * self.batch

    @property
    def page_table(self) -> tuple[tuple[int, ...], ...]:
        """Each request's page numbers. Empty without pages."""
        return pages.page_table(self.kv_lens, self.page_size) if self.page_size else ()

    @property
    def page_count(self) -> int:
        """The pages in the pool, of which some belong to no request."""
        return pages.page_count(self.kv_lens, self.page_size) if self.page_size else 0

    @property
    def q_scale(self) -> float:
        """A real value is the stored one times this, which is 1 unless the tensor is FP8."""
        return serving.Q_SCALE if self.dtype == "fp8" else 1.0

    @property
    def k_scale(self) -> float:
        return serving.K_SCALE if "fp8" in (self.dtype, self.kv_dtype) else 1.0

    @property
    def v_scale(self) -> float:
        return self.k_scale if self.latent or self.k_scale == 1 else serving.V_SCALE

    @functools.cached_property
    def id(self) -> str:
        named = essentials(self) | {"mask": self.mask._identity()}
        if self.requests:  # however they are spelt
            named["requests"] = self.q_lens, self.kv_lens
        if self.inputs:  # wherever it lies
            named["inputs"] = input_files.digest_of(self.inputs)
        # The letter keeps spreadsheets and pandas from reading an id such as 1e50 as a number.
        return "c" + hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:12]


def build_case(given: dict[str, Any]) -> Case:
    """Make a case from valid values, deriving those that are left out."""
    values = with_defaults(given)
    values["mask"] = parse_mask(values["mask"], values["seq"], values["kv_seq"])
    case = Case(**values)
    if not case.packed or case.batch > requests.MOST_REQUESTS:  # such a batch is refused
        return case
    return changed(case, mask=Packed.of(case.mask, case.q_lens, case.kv_lens))


def flattened(case: Case) -> Case:
    """The case as its logical tensors have it: requests make one long sequence, in which the mask keeps them apart."""
    if not case.packed:
        return case
    spelling = case.requests or f"{case.batch}q{case.seq}s{case.kv_seq}"
    return changed(case, batch=1, seq=case.mask.seq, kv_seq=case.mask.kv_seq, requests=spelling)


def properties(case: Case) -> dict[str, Any]:
    """Every property as a JSON value; `build_case` is the inverse."""
    return {name: getattr(case, name) for name in PROPERTIES} | {"mask": str(case.mask)}


def essentials(case: Case) -> dict[str, Any]:
    """The properties, without the optional ones that are at their defaults, and those that `requests` decides."""
    values = properties(case)
    return {
        name: values[name]
        for name, described in PROPERTIES.items()
        if (described.always_in_id or values[name] != described.default_given(values))
        and not (case.requests and name in LENGTHS)
    }


def features_needed(case: Case) -> list[str]:
    needed = []
    for name, value in essentials(case).items():
        if (described := PROPERTIES[name]).opt_in:
            needed.append(described.feature or name)
        elif value in described.opt_in_values:
            needed.append(value)
    return [name for name in needed if not (case.latent and name == "value_dim")]  # `latent` says as much


def flops(case: Case, visible_pairs: int) -> int:
    forward = 2 * (case.head_dim + case.value_dim)
    backward = 2 * (3 * case.head_dim + 2 * case.value_dim)
    return visible_pairs * {"fwd": forward, "bwd": backward, "fwdbwd": forward + backward}[case.phase]
