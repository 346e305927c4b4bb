"""The properties of a case, in the order of their columns. A feature brings its own."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

from attnbench.problem import features, input_files, parsers, requests, serving
from attnbench.problem.definitions import Property, Values
from attnbench.problem.memory_layouts import MEMORY_LAYOUT
from attnbench.problem.requests import LONGEST_SEQUENCE

if TYPE_CHECKING:
    from attnbench.problem.case import Case

LENGTHS = ("batch", "seq", "kv_seq")  # which `requests` decides where it is given

_basic = functools.partial(Property, always_in_id=True)


def default_scale(head_dim: int) -> float:
    return head_dim**-0.5


def _needs_whole_groups(case: Case) -> str | None:
    if case.heads % case.kv_heads == 0:
        return None
    return f"heads ({case.heads}) must be a multiple of kv_heads ({case.kv_heads})."


def _needs_a_prefix(case: Case) -> str | None:
    if not case.stop_gradient or (case.seq == case.kv_seq and 0 < case.mask._closed_prefix() < case.seq):
        return None
    return (
        f"a stop-gradient cuts at the end of a prefix, and mask {case.mask} has none within seq {case.seq}. "
        "Use prefix-lm or prefix-action with seq = kv_seq, or pass --stop-gradient false."
    )


def _needs_room_for_the_shift(case: Case) -> str | None:
    """It is the product of one channel of q and one of k."""
    most = case.scale * (2**13 if case.dtype == "fp8" else 2**21 if case.kv_dtype else 2**28)
    if abs(case.logit_shift) <= most:
        return None
    return f"at this scale and dtype, q and k cannot hold that shift. Keep --logit-shift within ±{most:.0f}."


_LISTED = (
    _basic("batch", int, parsers.whole(2**20), 1, "Batch size."),
    _basic("heads", int, parsers.whole(2**14), 8, "Query heads."),
    _basic(
        "kv_heads", int, parsers.whole(2**14), None, "Key/value heads.", follows="heads", objection=_needs_whole_groups
    ),
    _basic("seq", int, parsers.whole(LONGEST_SEQUENCE), 1024, "Query length."),
    _basic("kv_seq", int, parsers.whole(LONGEST_SEQUENCE), None, "Key length.", follows="seq"),
    serving.REQUESTS,
    serving.PAGE_SIZE,
    _basic("head_dim", int, parsers.whole(2**13), 64, "Dimension of q and k."),
    Property(
        "value_dim",
        int,
        parsers.whole(2**13),
        None,
        "Dimension of v and of the result.",
        follows="head_dim",
        opt_in=True,
    ),
    serving.LATENT,
    _basic(
        "dtype",
        str,
        parsers.dtype,
        None,
        "The number format of q, k and v: `float16`, `bfloat16`, `float32` or `fp8`.",
        label="{}",
        default_help="bfloat16 on a GPU, float32 on a CPU",
        opt_in_values=("fp8",),
        objection=serving.objection_to_fp8,
    ),
    serving.KV_DTYPE,
    _basic(
        "mask",
        str,
        parsers.mask,
        lambda values: "causal" if values["requests"] or values["page_size"] else "none",
        "Such as `causal` or `window:1024`; `attnbench list` shows all.",
        default_help="none, or causal with requests or pages",
    ),
    _basic(
        "phase",
        str,
        parsers.phase,
        "fwd",
        "Inference, the pullback alone, or a training step.",
        label="{}",
        values=("fwd", "bwd", "fwdbwd"),
    ),
    Property(
        "scale",
        float,
        parsers.real(1e-3, 100, default=None),
        lambda values: default_scale(values["head_dim"]),
        "The factor on the scores.",
        default_help="head_dim ** -0.5",
        opt_in=True,
    ),
    *(described for feature in features.ALL for described in feature.properties),
    Property("lse", bool, parsers.switch, False, "Whether the log-sum-exp is a second output.", opt_in=True),
    Property(
        "stop_gradient",
        bool,
        parsers.switch,
        False,
        "Whether later queries pass no gradient to the prefix's K and V.",
        opt_in=True,
        objection=_needs_a_prefix,
    ),
    Property(
        "precision",
        str,
        parsers.choice("strict", "tf32"),
        "strict",
        "Of matrix products in float32. Other dtypes have none.",
        label="{}",
        values=("strict", "tf32"),
        matters=lambda values: values["dtype"] == "float32",
    ),
    MEMORY_LAYOUT,
    Property("logit_gain", float, parsers.real(0.01, 100), 1.0, "The standard deviation of the scores."),
    Property(
        "logit_shift", float, parsers.real(-1e6, 1e6), 0.0, "Where the scores lie.", objection=_needs_room_for_the_shift
    ),
    Property(
        "value_outlier",
        float,
        parsers.real(-1e4, 1e4),
        0.0,
        "Where the first channel of v lies.",
        matters=lambda values: not values["latent"],
    ),
    input_files.INPUTS,
)
PROPERTIES = {described.name: described for described in _LISTED}
OPT_IN = tuple(  # what FEATURES may name
    name for one in _LISTED for name in ([one.feature or one.name] if one.opt_in else one.opt_in_values)
)
DEFAULTS = {  # of the optional properties, where it is a plain value
    name: described.default
    for name, described in PROPERTIES.items()
    if not (described.always_in_id or described.follows or callable(described.default))
}


def with_defaults(given: Values) -> dict[str, Any]:
    """A value for every property. Only the dtype must be given, since its default is the device's."""
    values: dict[str, Any] = {}
    given = {**given, **lengths_of(given.get("requests"))}
    for name, described in PROPERTIES.items():
        values[name] = given[name] if name in given and described.matters(values) else described.default_given(values)
    # People spell the default scale in many ways, such as 1 / math.sqrt(128), and round it to float32 or to six digits.
    if math.isclose(values["scale"], usual := default_scale(values["head_dim"]), rel_tol=5e-6):
        values["scale"] = usual
    return values


def lengths_of(spelling: str | None) -> dict[str, int]:
    """The number of requests, and their longest lengths."""
    if not spelling:
        return {}
    q_lens, kv_lens = requests.lengths(spelling)
    return dict(zip(LENGTHS, (len(q_lens), max(q_lens), max(kv_lens)), strict=True))
