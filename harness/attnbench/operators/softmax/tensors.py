"""The tensors of softmax attention. A feature may add its own."""

from dataclasses import replace

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.problem.definitions import Tensor
from attnbench.problem.encodings import DENSE, Encoding, Paged, ScaledFp8
from attnbench.problem.properties import default_scale

_QUERIES, _KEYS = ("batch", "heads", "seq"), ("batch", "kv_heads", "kv_seq")

OUT = Tensor("out", (*_QUERIES, "value_dim"))
LSE = Tensor("lse", _QUERIES, dtype="float32", follows_layout=False, logarithmic=True)
DOUT = Tensor("dout", OUT.axes, passed_as="cotangent")


def qkv_of(case: SoftmaxCase) -> tuple[Tensor, Tensor, Tensor]:
    unscaled = {"the scale is left out": 1 / case.scale}
    averaged = {"a group's heads are averaged, not summed": 1 / case.group} if case.group > 1 else {}
    dq = Tensor("dq", (*_QUERIES, "head_dim"), usual_factors=unscaled)
    dk = Tensor("dk", (*_KEYS, "head_dim"), usual_factors=unscaled | averaged)
    dv = Tensor("dv", (*_KEYS, "value_dim"), usual_factors=averaged)
    unit = default_scale(case.head_dim)  # q is sized so that the scores have their deviation at any scale
    q = Tensor(
        "q",
        dq.axes,
        gradient=dq,
        encoding=_scaled(case.q_scale),
        draw=lambda noise, deviation: noise * (deviation * unit / case.scale),
    )
    k = Tensor("k", dk.axes, gradient=dk, encoding=_cached(case, case.k_scale))
    v = Tensor("v", dv.axes, gradient=dv, encoding=_cached(case, case.v_scale))
    return q, k, replace(v, gradient=None, view_of="k") if case.latent else v  # dk then holds both gradients


def _scaled(scale: float) -> Encoding:
    return DENSE if scale == 1 else ScaledFp8(scale)


def _cached(case: SoftmaxCase, scale: float) -> Encoding:
    if not case.page_size:
        return _scaled(scale)
    return Paged(_scaled(scale), case.kv_lens, case.page_size, case.shared_prefix or 0)
