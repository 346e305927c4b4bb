"""The tensors of linear attention, and the other forms in which a library may hold them."""

from attnbench.operators.linear.case import LinearCase
from attnbench.problem.definitions import Convention, Tensor

_KEYS, _TOKENS = ("batch", "qk_heads", "seq", "head_dim"), ("batch", "heads", "seq")
_OUT = Tensor("out", (*_TOKENS, "value_dim"))
_NEAR_ZERO = 1e-12  # softplus never reaches 0

CONVENTIONS = (
    Convention("state_vk", ("state", "final_state"), transposes=True),
    Convention("gate_decay", ("g",), convert=lambda xp, g: xp.exp(g), slope=lambda xp, decay: decay),
    Convention(
        "gate_softplus",
        ("g",),
        convert=lambda xp, g: xp.log(xp.expm1((-g).clip(_NEAR_ZERO))),
        slope=lambda xp, raw: -1 - xp.exp(-raw),
    ),
    Convention(
        "beta_logit",
        ("beta",),
        convert=lambda xp, beta: xp.log(beta / (1 - beta)),
        slope=lambda xp, logit: 2 + 2 * xp.cosh(logit),
    ),
)


def inputs(case: LinearCase) -> list[Tensor]:
    unscaled = {"the scale is left out": 1 / case.scale}
    averaged = {"a group's heads are averaged, not summed": 1 / case.group} if case.group > 1 else {}
    unit = (-(case.head_dim**-0.5), case.head_dim**-0.5)
    found = [
        Tensor("q", _KEYS, stand_in_range=unit, gradient=Tensor("dq", _KEYS, usual_factors=unscaled | averaged)),
        Tensor("k", _KEYS, stand_in_range=unit, gradient=Tensor("dk", _KEYS, usual_factors=unscaled | averaged)),
        Tensor("v", _OUT.axes, gradient=Tensor("dv", _OUT.axes, usual_factors=unscaled)),
        _gate("g", "head_dim" if case.has_channel_gates else None, (case.min_gate / 30, 0)),
    ]
    if case.has_beta:
        found.append(_gate("beta", None, (0.1, 0.9)))
    if case.state:
        found.append(_state("state", case))
    if case.needs_gradients:
        found.append(Tensor("dout", _OUT.axes, passed_as="cotangent"))
    return found


def results(case: LinearCase) -> list[Tensor]:
    return [_OUT, _state("final_state", case)] if case.state else [_OUT]


def _gate(name: str, width: str | None, usual: tuple[float, float]) -> Tensor:
    axes = (*_TOKENS, width)
    gradient = Tensor(f"d{name}", axes, dtype="float32", squeezed=not width)
    return Tensor(
        name, axes, dtype="float32", squeezed=not width, passed_as="keyword", gradient=gradient, stand_in_range=usual
    )


def _state(name: str, case: LinearCase) -> Tensor:
    axes = ("request_count" if case.packed else "batch", "heads", "head_dim", "value_dim")
    return Tensor(name, axes, dtype="float32", passed_as="keyword", follows_layout=False, may_be_overwritten=True)
