"""The edits to a PyTorch program that give it the projected gain, without attnbench."""

from attnbench.analysis.answer.costs import CaseCosts, best_single, program_time_ms
from attnbench.grouping import grouped
from attnbench.integrations.known_backends import (
    OF_SDPA,
    SDPA,
    SDPA_KERNELS,
    SDPA_UNFUSED,
    SDPA_WITH_MASK,
    called_shares,
)
from attnbench.results.columns import cell
from attnbench.results.wording import few

_GUESSED_MASKS = (
    "That gain holds only if the program's mask tensors are merely causal, or hide nothing, which a trace does not "
    "show. `attnbench profile` reads the masks."
)
_RESHAPING = "Give q, k, v and the mask four axes, and expand K and V to the batch and heads of q."


def about_masks(cases: list[CaseCosts]) -> list[str]:
    """Says how to do without a mask tensor, where SDPA wins without it."""
    slowed = _slowed_by(SDPA_WITH_MASK, cases)
    if any(not (case.row["called_from"] or case.row["program_ms"]) for case in slowed):
        return [_GUESSED_MASKS]
    by_remedy = grouped((case for case in slowed if case.best and case.best.label in OF_SDPA), _in_place_of_mask)
    return [
        f"To get that gain, remove the mask tensor{_at(SDPA_WITH_MASK, own)} {remedy}."
        for remedy, own in by_remedy.items()
    ]


def about_shapes(cases: list[CaseCosts]) -> list[str]:
    slowed = _slowed_by(SDPA_UNFUSED, cases)
    return [f"SDPA falls back to its math kernel{_at(SDPA_UNFUSED, slowed)}. {_RESHAPING}"] if slowed else []


def _slowed_by(label: str, cases: list[CaseCosts]) -> list[CaseCosts]:
    return [it for it in cases if label in called_shares(it.program_backend) and it.best not in (None, it.current)]


def _at(label: str, cases: list[CaseCosts]) -> str:
    """A case that runs in several ways names only its costliest place, which may make another kind of call."""
    places = sorted({place for it in cases if it.program_backend == label and (place := it.row["called_from"])})
    return f" at {few(places)}" if places else ""


def _in_place_of_mask(case: CaseCosts) -> str:
    mask = cell(case.row, "mask")
    if mask == "none":
        return "where it hides nothing"
    if mask == "causal" and case.row["seq"] != cell(case.row, "kv_seq"):  # `is_causal` is aligned with the first key
        return "where q is shorter than k, and pass torch.nn.attention.bias.causal_lower_right(q_len, k_len)"
    return "where it is only causal, and pass is_causal=True"


def plain_pytorch(cases: list[CaseCosts]) -> list[str]:
    """Pins one kernel around the whole program or, where no kernel suits all its calls, around the costliest place."""
    by_place = grouped((case for case in cases if case.row["called_from"]), lambda case: case.row["called_from"])
    # A call that was left out may not work with the kernel.
    has_all_calls = not by_place or (program_time_ms(cases) and not program_time_ms(cases, "left_out_s"))
    whole_program = [(None, cases)] if has_all_calls else []
    for place, own in [*whole_program, *by_place.items()]:
        if kernel := _kernel_to_pin(own):
            return [
                "from torch.nn.attention import SDPBackend, sdpa_kernel",
                f"with sdpa_kernel(SDPBackend.{kernel}): ..." + f"  # around the call at {place}" * bool(place),
            ]
    return []


def _kernel_to_pin(cases: list[CaseCosts]) -> str | None:
    """`sdpa_kernel` pins every call inside it, so the kernel must serve them all as the program makes them."""
    label, total = next(iter(best_single(cases)), ("", 0))
    costs = [case.cost_of(label) for case in cases]
    if label not in SDPA_KERNELS or any(not cost or "repeated" in (cost.row["detail"] or "") for cost in costs):
        return None
    if any(
        case.program_backend not in (SDPA, "", *SDPA_KERNELS)
        or cell(case.row, "requests")
        or cell(case.row, "page_size")
        for case in cases
    ):
        return None
    usual = [(case, case.cost_of(case.program_backend or SDPA), cost) for case, cost in zip(cases, costs, strict=True)]
    wins = any(own and cost and cost.clearly_beats(own) for _, own, cost in usual)
    is_gain = wins and total < sum(case.projected_ms(own) if own else total for case, own, _ in usual)
    return SDPA_KERNELS[label] if is_gain else None
