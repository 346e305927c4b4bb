"""What `attnbench check` tries for linear attention."""

from collections.abc import Sequence
from typing import ClassVar

from attnbench.operators.linear.case import LOWEST_GATE
from attnbench.problem.conformance import BatchProbe, Conformance, Point, ShrinkStep, each, half, large, together
from attnbench.problem.definitions import Grid, Topic

_BOTH_STATES: Grid = {"state": [False, True]}
_SMALL: Grid = {"seq": [130], "heads": [2]}
_INFERENCE: Grid = {"phase": ["fwd"]}
_TOPICS = (
    Topic("basic", {}),
    *(Topic(dtype, {"dtype": [dtype]}, _SMALL) for dtype in ("float16", "bfloat16", "float32")),
    Topic("TF32", {"dtype": ["float32"], "precision": ["tf32"]}, gpu_only=True),
    Topic("chunk edges", {"seq": [1, 15, 64, 65, 127, 192]}, {"heads": [2]}),
    # Libraries have kernels of their own for one sequence of whole chunks.
    Topic("chunk edges", {"batch": [1], "seq": [256]}, {"qk_heads": [2], "head_dim": [128]}),
    Topic("head dims", {"head_dim": [40, 128, 256]}, _SMALL),
    Topic("value dimension", {"value_dim": [32, 128]}, _SMALL | _BOTH_STATES),
    Topic("grouped heads", {"qk_heads": [2, 1]}, {"seq": [130]}),
    Topic("custom scale", {"scale": [0.3]}, _SMALL),
    Topic("state", {"state": [True]}, {"head_dim": [64, 128], "seq": [128]}),
    # Each step's result and final state must be those of the one recurrence, so any chain of steps equals one prefill.
    Topic("prefill, then decoding", {"state": [True], "seq": [70, 1, 4]}, _INFERENCE | {"head_dim": [64, 128]}),
    Topic("ragged batches", {"requests": ["q130_q1_q64", "q70_3q1_q33_q4"]}, _BOTH_STATES | {"heads": [2]}),
    Topic("ragged batches", {"requests": ["5q1"], "state": [True]}, _INFERENCE),
    Topic("steepest gates", {"min_gate": [LOWEST_GATE]}, _SMALL),
    Topic("strided inputs", {"memory_layout": ["bshd", "bhsd", "sliced"]}, _SMALL),
    Topic("fused QKV", {"memory_layout": ["fused"]}, _SMALL),
    Topic("strided last axis", {"memory_layout": ["strided"]}, _SMALL),
    Topic("unaligned inputs", {"memory_layout": ["unaligned"]}, _SMALL),
    large("long memory", seq=4200, heads=2),
    large("long memory", gpu_only=True, seq=66000, heads=2, head_dim=128),
    large("many thread blocks", batch=260, heads=4, seq=2, head_dim=16, state=True, phase="fwd"),
    large("many thread blocks", gpu_only=True, batch=33, heads=32, seq=128, head_dim=128),
    large("many thread blocks", gpu_only=True, batch=2050, heads=32, seq=1, head_dim=32, state=True, phase="fwd"),
)


class LinearConformance(Conformance):
    sharp: ClassVar[Sequence[Point]] = ({"seq": 65}, {"seq": 1}, {"state": True}, {"ragged": True}, {"qk_heads": 2})
    always_crossed = (*Conformance.always_crossed, "qk_heads")

    def topics(self) -> Sequence[Topic]:
        return _TOPICS

    def dimensions(self) -> list[list[Point]]:
        return [
            each("seq", 128, 1, 65, 200),
            each("state", False, True),
            each("ragged", False, True),
            each("memory_layout", "contiguous", "bshd", "bhsd", "sliced", "unaligned", "fused", "strided"),
            together("batch heads qk_heads", (2, 2, 2), (1, 1, 1), (2, 4, 2), (1, 3, 1)),
            each("head_dim", 64, 40, 128),
            each("dtype", "float16", "bfloat16", "float32"),
            each("phase", "fwd", "fwdbwd"),
            [{}, {"scale": 0.3}, {"value_dim": 32}],
        ]

    def hides(self, one: Point, other: Point) -> bool:
        """With one head or one token, both orders of the axes are the same memory."""
        return "memory_layout" in other and 1 in (one.get("qk_heads"), one.get("seq"))

    def shrink_steps(self, drop_options: Sequence[ShrinkStep]) -> Sequence[ShrinkStep]:
        return half("heads", "qk_heads"), *super().shrink_steps(drop_options)

    def batch_probes(self, batch: int, keys: int, prompt: int) -> list[BatchProbe]:
        decoding = BatchProbe(
            lambda case: case.state and case.phase == "fwd" and not case.packed, {"batch": batch, "seq": 1}
        )
        ragged = BatchProbe(lambda case: case.packed and case.phase == "fwd", {"requests": f"q71_3q1_q{prompt - 9}"})
        return [*super().batch_probes(batch, keys, prompt), decoding, ragged]
