"""What `attnbench check` tries for one operator. The engine is in run/conformance/, and knows no operator."""

import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from attnbench.problem.case import Case, properties
from attnbench.problem.definitions import Grid, Topic
from attnbench.problem.properties import LENGTHS, default_scale

Point = dict[str, Any]  # a value for some properties
ShrinkStep = Callable[[Point], Point]
_LARGE_TILE = 128


class BatchProbe(NamedTuple):
    """A batch in which one request's bits are compared with those that it has alone."""

    alike: Callable[[Case], bool]  # which of the cases that a backend has passed may be grown into it
    sizes: Point


class Conformance:
    """An operator overrides what it needs. With these defaults, `check` tries a few lengths in both phases.

    A crossed value may have two keys that are no properties. `ragged` asks for requests in place of a dense batch.
    `rows` is the batch times the heads, and marks a value in which one axis is large.
    """

    base: ClassVar[Grid] = {"batch": [2], "heads": [4], "seq": [256], "head_dim": [64], "phase": ["fwd", "fwdbwd"]}
    without_prepare: ClassVar[Grid] = {}  # narrows the suite for a plugin that never sees its case
    sharp: ClassVar[Sequence[Point]] = ()  # crossed values that switch code paths. All their triples are tried.
    sized: ClassVar[tuple[str, ...]] = ("ragged", "value_dim", "scale")  # passing one size of these stands for all
    always_crossed: ClassVar[tuple[str, ...]] = (*LENGTHS, "heads", "rows")  # whatever the backend has passed

    def topics(self) -> Sequence[Topic]:
        return Topic("basic", {}), Topic("tile edges", {"seq": [1, 65]})

    def dimensions(self) -> list[list[Point]]:
        """The edge values that are crossed, the plainest first. Each needs a topic, to tell who accepts it."""
        return [each("seq", 128, 1, 65), each("phase", "fwd", "fwdbwd")]

    def hides_all(self, one: Point) -> bool:
        """Whether a fault that needs any other value may have no effect beside this one."""
        return "rows" in one

    def hides(self, one: Point, other: Point) -> bool:
        """Whether a fault that needs the other value may have no effect beside this one."""
        return self.hides_all(one)

    def traits(self, case: Case) -> Point:
        plain = {"value_dim": case.head_dim, "scale": default_scale(case.head_dim)}
        values = properties(case) | {"ragged": case.requests}
        return values | {name: None for name, value in plain.items() if values[name] == value}

    def has(self, traits: Point, wanted: Point) -> bool:
        """Whether a backend that passed a case with these traits is known to accept the crossed value."""
        asked = {name: value for name, value in wanted.items() if value} or wanted  # beside anything, unless plain
        return all(
            bool(value) == bool(traits[name]) if name in self.sized else value == traits[name]
            for name, value in asked.items()
            if name not in self.always_crossed
        )

    def requests(self, values: Point) -> str:
        """Spells a ragged batch that begins with a request of these lengths."""
        return f"q{values['seq']}_q1_q3"

    def drawn_sizes(self, draw: random.Random) -> Point:
        """For `--search`."""
        return {"seq": near_a_power_of_two(draw, 9), "batch": draw.randint(1, 3)}

    def shrink_steps(self, drop_options: Sequence[ShrinkStep]) -> Sequence[ShrinkStep]:
        """They follow the steps that shrink the batch. `drop_options` resets each optional property."""
        return half("heads"), *drop_options, half("seq"), less_a_tile("seq")

    def batch_probes(self, batch: int, keys: int, prompt: int) -> list[BatchProbe]:
        """`batch` requests fill the device while they decode. `keys` and `prompt` are long and middling lengths."""
        return [BatchProbe(lambda case: case.phase == "fwd" and not case.packed, {"batch": batch // 4, "seq": prompt})]

    def is_unusual(self, case: Case) -> bool:
        """Such a case is grown into a batch probe only if the backend passed no other."""
        return False

    def context_length(self, case: Case) -> int:
        """With `seq`, it tells how costly a case is."""
        return case.seq


def each(name: str, *values: Any) -> list[Point]:
    return [{name: value} for value in values]


def together(names: str, *rows: tuple[Any, ...]) -> list[Point]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def large(name: str, gpu_only: bool = False, **values: Any) -> Topic:
    """It is about all of its sizes, so an option that changes one leaves it out, and cannot make it huge."""
    about = {key: [value] for key, value in ({"batch": 1, "heads": 1} | values).items()}
    return Topic(name, about, gpu_only=gpu_only)


def near_a_power_of_two(draw: random.Random, highest: int) -> int:
    return max(1, 2 ** draw.randint(0, highest) + draw.randint(-2, 2))


def half(*names: str, least: int = 1) -> ShrinkStep:
    # Rounded up, so that one past a tile's edge stays one past a smaller tile's edge.
    return lambda values: (
        values | {name: max(min(least, values[name]), -(-values[name] // 2)) for name in names if name in values}
    )


def less_a_tile(*names: str) -> ShrinkStep:
    """It keeps the size of the last, partial tile, which halving changes."""
    return lambda values: (
        values
        | {name: values[name] - _LARGE_TILE for name in names if _LARGE_TILE < values.get(name, 0) <= 3 * _LARGE_TILE}
    )
