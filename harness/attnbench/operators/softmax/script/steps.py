"""The steps of a script: make the inputs, call the kernel, compare with plain attention, and time the call."""

import itertools
import math

import jinja2

from attnbench.errors import InputError
from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.inputs.drawing import key_factor
from attnbench.operators.softmax.inputs.ties import peaks_of
from attnbench.operators.softmax.script.evidence import inputs_for, limits_for, underflow_of
from attnbench.operators.softmax.script.masks import rule_of
from attnbench.problem.case import essentials, flattened
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.script import ScriptOrder, mentions

_ANY_VALUE = (
    "operator", "batch", "heads", "kv_heads", "seq", "kv_seq", "requests", "head_dim", "value_dim", "mask", "phase",
    "scale", "precision", "logit_gain", "logit_shift",
)  # fmt: skip
_SOME_VALUES = {"dtype": tuple(DTYPES), "memory_layout": ("contiguous", "bshd", "bhsd")}
_MOST_SCORES = 2**27  # of one KV head, which the script holds several times over in float64


def require_plain(case: SoftmaxCase) -> None:
    for name, value in essentials(case).items():
        if name not in _ANY_VALUE and value not in _SOME_VALUES.get(name, ()):
            raise InputError(f"scripts cover plain softmax attention, and this case has {name} {value}.")
    rule_of(case)


def steps(case: SoftmaxCase, order: ScriptOrder) -> str:
    rule, case = rule_of(case), flattened(case)
    inputs = inputs_for(case, order)
    # A step that shares no factor with the length reaches other rows in each head.
    least_step = -(-case.group * case.seq * case.kv_seq // _MOST_SCORES)
    step = next(one for one in itertools.count(least_step) if math.gcd(one, case.seq) == 1)
    if step > 1 and order.wrong:
        raise InputError("plain attention would not fit in memory. `attnbench check` finds a small case that fails.")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("script.jinja").render(
        vars(inputs),
        key_factor=key_factor,
        peaks_of=peaks_of,
        offsets=lambda lengths: [0, *itertools.accumulate(lengths)],
        repeated=lambda values, count: list(itertools.islice(itertools.cycle(values), count)),
        case=case,
        call=order.call,
        framework=order.framework,
        torch=order.framework == "torch",
        kind=order.device,
        layout=order.layout,
        stored=order.layout if case.memory_layout == "contiguous" else case.memory_layout.upper(),
        gradients=case.needs_gradients,
        rule=rule,
        needs_dense_mask=mentions(order.call.code, "seen"),
        limits=limits_for(case, order, inputs),
        underflow=underflow_of(case, inputs.input_set),
        step=step,
        calls=order.calls_in_a_loop,
    )
