"""One attention problem."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from attnbench.problem.features.alibi import slopes
from attnbench.problem.masks import Mask, parse_mask
from attnbench.problem.properties import OPT_IN, PROPERTIES, with_defaults


def _with_a_field_for_each_property(cls: type[Case]) -> type[Case]:
    typed = cls.__annotations__
    cls.__annotations__ = {name: typed.get(name, "Any") for name in PROPERTIES}
    for name, described in PROPERTIES.items():
        if described.optional:  # code from before it existed can still make a case
            setattr(cls, name, described.default)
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
    def id(self) -> str:
        named = essentials(self) | {"mask": self.mask._identity()}
        # The letter keeps spreadsheets and pandas from reading an id such as 1e50 as a number.
        return "c" + hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:12]


def build_case(given: dict[str, Any]) -> Case:
    """Make a case from valid values, deriving those that are left out."""
    values = with_defaults(given)
    values["mask"] = parse_mask(values["mask"], values["seq"], values["kv_seq"])
    return Case(**values)


def properties(case: Case) -> dict[str, Any]:
    """Every property as a JSON value; `build_case` is the inverse."""
    return {name: getattr(case, name) for name in PROPERTIES} | {"mask": str(case.mask)}


def essentials(case: Case) -> dict[str, Any]:
    """The properties, without the optional ones that are at their defaults."""
    values = properties(case)
    return {
        name: values[name]
        for name, described in PROPERTIES.items()
        if described.always_in_id or values[name] != described.default_given(values)
    }


def features_needed(case: Case) -> list[str]:
    named = essentials(case)
    return [name for name in OPT_IN if name in named]


def flops(case: Case, visible_pairs: int) -> int:
    forward = 2 * (case.head_dim + case.value_dim)
    backward = 2 * (3 * case.head_dim + 2 * case.value_dim)
    return visible_pairs * {"fwd": forward, "bwd": backward, "fwdbwd": forward + backward}[case.phase]
