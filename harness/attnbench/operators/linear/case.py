"""A case of linear attention, and its properties."""

from __future__ import annotations

from dataclasses import dataclass, replace

from attnbench.problem import parsers, requests
from attnbench.problem import properties as common
from attnbench.problem.case import Case
from attnbench.problem.definitions import Property

LOWEST_GATE = -60.0  # the decay itself is then still a normal float32


@dataclass(frozen=True, kw_only=True)
class LinearCase(Case):
    qk_heads: int
    state: bool
    min_gate: float

    @property
    def group(self) -> int:
        """The value heads that share each head of q and k."""
        return self.heads // self.qk_heads

    @property
    def request_count(self) -> int:
        """The number of sequences, each of which has a state of its own."""
        return len(self.q_lens)

    @property
    def has_beta(self) -> bool:
        """Whether it follows the delta rule."""
        return self.operator != "simple-gla"

    @property
    def has_channel_gates(self) -> bool:
        """Whether g has a value for each channel of k."""
        return self.operator == "kda"


def _needs_whole_groups(case: LinearCase) -> str | None:
    if case.heads % case.qk_heads == 0:
        return None
    return f"heads ({case.heads}) must be a multiple of qk_heads ({case.qk_heads})."


def _needs_a_state_for_the_past(case: LinearCase) -> str | None:
    if case.state or not case.requests or case.q_lens == requests.lengths(case.requests)[1]:
        return None
    return f"{case.operator} keeps a request's earlier tokens in its state. Add --state true, or remove the sTOTAL."


LISTED = (
    *(replace(one, objection=_needs_a_state_for_the_past) if one is common.REQUESTS else one for one in common.COMMON),
    Property(
        "qk_heads",
        int,
        parsers.whole(2**14),
        None,
        "In linear attention, the number of heads of q and k. `heads` counts those of v.",
        follows="heads",
        objection=_needs_whole_groups,
    ),
    Property(
        "state",
        bool,
        parsers.switch,
        False,
        "In linear attention, whether the call takes an initial state and returns the final one.",
    ),
    Property(
        "min_gate",
        float,
        parsers.real(LOWEST_GATE, -0.01),
        # Most chunked kda kernels need 16 tokens' decay to fit float32, and say so.
        lambda values: -5.0 if values["operator"] == "kda" else -30.0,
        "In linear attention, the lowest value of the gate g, which is the logarithm of the decay.",
        default_help="-5 for kda, otherwise -30",
    ),
)
