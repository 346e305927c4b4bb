"""One attention problem."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import dataclass, fields
from typing import Any

from attnbench.problem.masks import Mask, parse_mask

FEATURES = ("scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient")

# Properties at these values stay out of `Case.id`, so that adding one here changes no stored id.
DEFAULTS: dict[str, Any] = {
    "softcap": None,
    "alibi": False,
    "lse": False,
    "stop_gradient": False,
    "precision": "strict",
    "memory_layout": "contiguous",
    "logit_gain": 1.0,
}


@dataclass(frozen=True, kw_only=True)
class Case:
    """What a plugin's `prepare` receives. The harness makes these; plugins only read them."""

    batch: int
    heads: int
    kv_heads: int
    seq: int
    kv_seq: int
    head_dim: int
    dtype: str
    mask: Mask
    phase: str
    value_dim: int
    scale: float
    softcap: float | None
    alibi: bool
    lse: bool
    stop_gradient: bool
    precision: str
    memory_layout: str
    logit_gain: float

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
        whole = 2 ** int(math.log2(self.heads))
        slopes = [2 ** (-8 * (n + 1) / whole) for n in range(whole)]
        slopes += [2 ** (-8 * (n + 0.5) / whole) for n in range(self.heads - whole)]
        return tuple(slopes)

    @property
    def id(self) -> str:
        named = essentials(self) | {"mask": self.mask._identity()}
        # The letter keeps spreadsheets and pandas from reading an id such as 1e50 as a number.
        return "c" + hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:12]


def build_case(values: dict[str, Any]) -> Case:
    """Make a case from valid values, deriving those that are left out."""
    full = DEFAULTS | _derived(values) | {"kv_heads": values["heads"], "kv_seq": values["seq"]} | values
    if full["dtype"] != "float32":
        full["precision"] = DEFAULTS["precision"]
    full["mask"] = parse_mask(full["mask"], full["seq"], full["kv_seq"])
    return Case(**full)


def properties(case: Case) -> dict[str, Any]:
    """Every property as a JSON value; `build_case` is the inverse."""
    return {field.name: getattr(case, field.name) for field in fields(case)} | {"mask": str(case.mask)}


def essentials(case: Case) -> dict[str, Any]:
    """The properties, without the optional ones that are at their defaults."""
    values = properties(case)
    defaults = DEFAULTS | _derived(values)
    return {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}


def features_needed(case: Case) -> list[str]:
    named = essentials(case)
    return [feature for feature in FEATURES if feature in named]


def flops(case: Case, visible_pairs: int) -> int:
    forward = 2 * (case.head_dim + case.value_dim)
    backward = 2 * (3 * case.head_dim + 2 * case.value_dim)
    return visible_pairs * {"fwd": forward, "bwd": backward, "fwdbwd": forward + backward}[case.phase]


def default_scale(head_dim: int) -> float:
    return head_dim**-0.5


def _derived(values: dict[str, Any]) -> dict[str, Any]:
    return {"value_dim": values["head_dim"], "scale": default_scale(values["head_dim"])}
