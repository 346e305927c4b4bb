"""What `attnbench check` tries for softmax attention."""

import random
from collections.abc import Callable, Sequence
from typing import ClassVar

from attnbench.operators.softmax.conformance import crossed
from attnbench.operators.softmax.conformance.topics import topics
from attnbench.problem.case import Case
from attnbench.problem.conformance import (
    BatchProbe,
    Conformance,
    Point,
    ShrinkStep,
    half,
    less_a_tile,
    near_a_power_of_two,
)
from attnbench.problem.definitions import Grid, Topic
from attnbench.problem.memory_layouts import FUSED_LAYOUTS


class SoftmaxConformance(Conformance):
    base: ClassVar[Grid] = {
        "batch": [2],
        "heads": [4],
        "seq": [256],
        "head_dim": [64],
        "mask": ["none"],
        "phase": ["fwd", "fwdbwd"],
    }
    without_prepare: ClassVar[Grid] = {"mask": ["none"]}
    sharp = crossed.SHARP
    sized = (*Conformance.sized, "softcap", "score_mod")
    always_crossed = (*Conformance.always_crossed, "kv_heads")

    def topics(self) -> Sequence[Topic]:
        return topics()

    def dimensions(self) -> list[list[Point]]:
        return crossed.dimensions()

    def hides_all(self, one: Point) -> bool:
        return crossed.hides_all(one)

    def hides(self, one: Point, other: Point) -> bool:
        return crossed.hides(one, other)

    def has(self, traits: Point, wanted: Point) -> bool:
        if wanted.get("kv_dtype") and bool(traits["page_size"]) != bool(wanted.get("page_size")):
            return False  # many kernels take FP8 only in pages
        if "mask" in wanted:
            return wanted["mask"].partition(":")[0] == traits["mask"].partition(":")[0]
        return super().has(traits, wanted)

    def requests(self, values: Point) -> str:
        decoding = "q1" if values.get("memory_layout") in FUSED_LAYOUTS else "q1s17"
        return f"q{values['seq']}s{values.get('kv_seq', values['seq'])}_{decoding}_q3"

    def drawn_sizes(self, draw: random.Random) -> Point:
        seq, kv_seq = near_a_power_of_two(draw, 9), near_a_power_of_two(draw, 11)
        sizes: Point = {"seq": seq, "kv_seq": draw.choice([seq, kv_seq]), "batch": draw.randint(1, 3)}
        width = draw.randint(1, kv_seq)
        masks = [f"window:{width}", f"band:{width}:{draw.randint(0, seq)}", f"gap:{width}", "causal-top-left"]
        return sizes | ({"mask": draw.choice(masks)} if draw.random() < 0.2 else {})

    def shrink_steps(self, drop_options: Sequence[ShrinkStep]) -> Sequence[ShrinkStep]:
        return (
            lambda values: values | {"heads": 1, "kv_heads": 1},
            half("heads", "kv_heads"),
            *drop_options,
            lambda values: values | {"mask": "none"},
            half("seq", "kv_seq"),
            half("seq"),
            half("kv_seq"),
            less_a_tile("seq", "kv_seq"),
        )

    def batch_probes(self, batch: int, keys: int, prompt: int) -> list[BatchProbe]:
        """Kernels split the keys among thread blocks when there are too few rows to fill the GPU.

        So each batch fills it, and its request alone has few rows and many keys.
        """
        decoding = f"{batch - 1}q1s100-{keys}_q1s{keys - 30}"
        return [
            BatchProbe(_of_kind("fwd"), {"batch": batch, "seq": 1, "kv_seq": keys}),
            BatchProbe(_of_kind("fwd"), {"batch": batch // 4, "seq": 128, "kv_seq": keys // 2}),
            BatchProbe(_of_kind("fwdbwd"), {"batch": batch // 4, "seq": prompt, "kv_seq": prompt}),
            BatchProbe(_of_kind("fwd", ragged=True), {"requests": f"q71_{decoding}"}),
            BatchProbe(_of_kind("fwdbwd", ragged=True), {"requests": f"q71_{batch // 8}q{prompt - 9}"}),
            BatchProbe(_of_kind("fwd", ragged=True, paged=True), {"requests": decoding}),
            BatchProbe(_of_kind("fwd", ragged=True, paged=True), {"requests": f"q71_{decoding}"}),
        ]

    def is_unusual(self, case: Case) -> bool:
        return case.page_size == 1  # engines use larger pages

    def context_length(self, case: Case) -> int:
        return case.kv_seq


def _of_kind(phase: str, ragged: bool = False, paged: bool = False) -> Callable[[Case], bool]:
    """A dropout mask may depend on a request's place in the batch, so such a case is of no kind."""
    kind = phase, ragged, paged, 0
    return lambda case: (case.phase, bool(case.requests), bool(case.page_size), case.dropout) == kind
