"""Cases that cross the suite's dimensions, since many faults need two or three things at once.

They hold every pair of edge values, and every triple of the sharpest ones: those that switch a kernel to another code
path, or take its arithmetic to a limit.
"""

import contextlib
import functools
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

from attnbench.errors import InputError
from attnbench.operators.grid import checked_case
from attnbench.operators.softmax import features
from attnbench.problem.case import Case, properties
from attnbench.problem.definitions import Grid
from attnbench.problem.memory_layouts import FUSED_LAYOUTS
from attnbench.problem.properties import LENGTHS

Values = dict[str, Any]
Choice = tuple[int, int]  # a dimension, and one of its values
Combination = frozenset[Choice]

_STORAGE = {"ragged": False, "page_size": None, "kv_dtype": None, "latent": False}
_NO_FEATURE = {one.name: one.default for feature in features.ALL for one in feature.properties[:1]} | {"lse": False}
# Only the presence of these is matched with what a backend has passed.
_SIZED = ("ragged", "value_dim", "scale", "softcap")
_ALWAYS_TRIED = (*LENGTHS, "heads", "kv_heads", "rows")
_TRIES = 40  # to draw a case that can be
_SWAMPING_SHIFT = 1000  # it saturates a softcap, and in 16 bits it rounds the scores away
_BACKWARD = {"phase": "fwdbwd"}
# One axis is large at a time, and the others are small. `rows` is the batch times the heads: one thread block each.
_LARGE: list[Values] = [
    {"seq": 4, "kv_seq": 4200, "rows": 1},
    {"seq": 1100, "kv_seq": 24, "rows": 1},
    {"seq": 2, "kv_seq": 2, "rows": 1040},
]
_SHARP: list[Values] = [
    *({"seq": length, "kv_seq": length} for length in (64, 192, 65)),  # each ends in a partial tile of some size
    _LARGE[0],
    {"mask": "causal"},
    {"mask": "window:17"},
    {"logit_shift": -120.0},
    {"value_outlier": 1000.0},
    _STORAGE | {"kv_dtype": "fp8"},
    _STORAGE | {"page_size": 64},
    {"heads": 4, "kv_heads": 2},
    {"head_dim": 128},
    {"dtype": "float16"},
    {"dtype": "bfloat16"},
]


def _each(name: str, *values: Any) -> list[Values]:
    return [{name: value} for value in values]


def _together(names: str, *rows: tuple[Any, ...]) -> list[Values]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def _dimensions() -> list[list[Values]]:
    """The edge values of each. A value has a topic of its own too, which tells whether a backend takes it."""
    switches = [{name: about[name][-1]} for one in features.ALL for about in [one.topics[0].about] for name in about]
    storages: list[Values] = [
        {},
        {"ragged": True},
        {"page_size": 1},
        {"page_size": 64},
        {"kv_dtype": "fp8"},
        {"kv_dtype": "fp8", "page_size": 64},
        {"latent": True},
    ]
    logits = [{}, {"logit_gain": 32.0}, *_each("logit_shift", -120.0, -30000.0, 20000.0), {"value_outlier": 1000.0}]
    lengths = (128, 128), (1, 1), (1, 257), (64, 64), (65, 65), (192, 192), (33, 130), (70, 33)
    return [
        [*_together("seq kv_seq", *lengths), *_LARGE],
        _each("mask", "none", "causal", "window:17", "documents:20:7", "padding:40:1", "prefix-lm:9"),
        [{"logit_gain": 1.0, "logit_shift": 0.0, "value_outlier": 0.0} | one for one in logits],
        [_NO_FEATURE | one for one in ({}, *switches, {"lse": True})],
        [_STORAGE | one for one in storages],
        _each("memory_layout", "contiguous", "bshd", "bhsd", "sliced", "unaligned", "fused", "strided"),
        _together("batch heads kv_heads", (2, 2, 2), (1, 1, 1), (2, 4, 2), (1, 3, 1)),
        _each("head_dim", 64, 40, 128, 256),
        _each("dtype", "float16", "bfloat16", "float32", "fp8"),
        _each("phase", "fwd", "fwdbwd"),
        [{}, {"scale": 0.3}, {"value_dim": 32}],
    ]


def _hides_all(one: Values) -> bool:
    return one.get("kv_seq") == 1 or "rows" in one or abs(one.get("logit_shift", 0)) > _SWAMPING_SHIFT


def _hides(one: Values, other: Values) -> bool:
    """Whether a fault that needs the other value may have no effect beside this one."""
    if _hides_all(one):
        return True
    if "rows" in other:  # these masks leave few keys in a row
        return other["kv_seq"] > other["seq"] and one.get("mask", "").startswith(("window", "documents", "padding"))
    if "memory_layout" in other:  # with one head or one token, both orders are the same memory
        return 1 in (one.get("kv_heads"), one.get("seq"))
    if other.get("kv_dtype"):
        return one.get("dtype") == "fp8"
    if other.get("logit_shift"):
        return bool(one.get("softcap"))
    return "mask" in other and one.get("seq") == 1


class Crossing:
    """For one backend. A case that it refuses for one value would test none of the others, so those are left out."""

    def __init__(self, passed: list[Case], overrides: Grid) -> None:
        known = [_traits(case) for case in passed]
        fixed = {*overrides, *(("ragged", *LENGTHS) if "requests" in overrides else ())}
        fixed |= {"ragged"} if overrides.keys() & LENGTHS else set()
        self._overridden = fixed
        self._dimensions = [_each(name, *values) for name, values in overrides.items()]
        for values in _dimensions():
            possible = [one for one in values if one not in _LARGE or _may_be_large(one, fixed)]
            free = [{name: value for name, value in one.items() if name not in fixed} for one in possible]
            taken = [
                one for n, one in enumerate(free) if one not in free[:n] and any(_has(case, one) for case in known)
            ]
            self._dimensions.append(taken or [{}])
        values_of = {(n, m): one for n, values in enumerate(self._dimensions) for m, one in enumerate(values)}
        ours = [choice for choice in values_of if choice[0] >= len(overrides)]  # the user's cannot be avoided
        self._hidden_by = {
            choice: {other for other in ours if _hides(values_of[other], values_of[choice])} for choice in values_of
        }
        self._large = {choice for choice in ours if "rows" in values_of[choice]}
        self._sharp = {choice for choice in ours if any(one.items() <= values_of[choice].items() for one in _SHARP)}
        self._backward = frozenset(choice for choice in ours if values_of[choice] == _BACKWARD)
        self._is_possible = functools.cache(
            lambda chosen: len(dict(chosen)) == len(chosen) and bool(self._case(chosen))
        )

        # Two values that hide all others would take a whole case for their one pair.
        hiding_all = {choice for choice in ours if _hides_all(values_of[choice])}
        pairs = (pair for pair in map(frozenset, itertools.combinations(values_of, 2)) if not pair <= hiding_all)
        triples = map(frozenset, itertools.combinations(self._sharp, 3))
        self._uncovered = set(filter(self._is_possible, pairs))
        # A case with a backward pass checks the forward pass too, so a triple gets one wherever it can have one.
        self._uncovered |= {
            triple | self._backward if self._is_possible(triple | self._backward) else triple
            for triple in filter(self._is_possible, triples)
        }
        self._shown_by: dict[Case, set[Combination]] = {}

    def covering(self, draw: random.Random, most: int) -> list[Case]:
        """Few cases that hold every combination that has not run. Each starts from one, and adds values greedily."""
        cases: list[Case] = []
        left = set(self._uncovered)
        for first in sorted(left, key=lambda one: (-len(one), sorted(one))):
            if first in left and len(cases) < most:
                chosen = self._completed(first, left, draw)
                case = self._case(chosen)
                assert case
                self._shown_by[case] = self._shown(chosen) | {first}
                left -= self._shown_by[case]
                cases.append(case)
        return cases

    def _completed(self, first: Combination, left: set[Combination], draw: random.Random) -> Combination:
        chosen = first
        free = [n for n in range(len(self._dimensions)) if n not in dict(first)]
        free.sort(key=lambda n: -len(self._dimensions[n]))
        for n in free * 2:  # the second time, each value is chosen in view of all the others
            others = frozenset(choice for choice in chosen if choice[0] != n)
            own = [others | {(n, m)} for m in range(len(self._dimensions[n]))]
            if not chosen & self._large:  # or else a tie goes to the plainest value, which is the cheapest
                draw.shuffle(own)
            shown = {more: self._shown(more) & left for more in own}
            own.sort(key=lambda more: (first not in shown[more], -len(shown[more])))
            chosen = next(filter(self._is_possible, own), chosen)
        return chosen

    def _shown(self, chosen: Combination) -> set[Combination]:
        """The pairs and sharp triples that no further value hides."""
        triples = [frozenset(triple) for triple in itertools.combinations(chosen & self._sharp, 3)]
        found = {*map(frozenset, itertools.combinations(chosen, 2)), *triples}
        if self._backward <= chosen:
            found.update(triple | self._backward for triple in triples)
        for choice in chosen:
            if hiding := self._hidden_by[choice] & chosen:
                found = {one for one in found if choice not in one or hiding <= one}
        return found

    def has_run(self, case: Case) -> None:
        self._uncovered -= self._shown_by[case]

    def drawn(self, draw: random.Random) -> Iterator[Case]:
        """At random, with sizes and masks of their own. It ends only if the options allow no case."""
        while case := next(filter(None, (self._draw(draw) for _ in range(_TRIES))), None):
            yield case

    def _draw(self, draw: random.Random) -> Case | None:
        # Half the time a dimension stays plain, or nearly every case would be refused for something.
        chosen = [(n, draw.choice([0, draw.randrange(len(values))])) for n, values in enumerate(self._dimensions)]
        if draw.random() < 0.3:
            return self._case([(n, draw.randrange(len(values))) for n, values in enumerate(self._dimensions)])
        seq, kv_seq = (max(1, 2 ** draw.randint(0, most) + draw.randint(-2, 2)) for most in (9, 11))
        sizes: Values = {"seq": seq, "kv_seq": draw.choice([seq, kv_seq]), "batch": draw.randint(1, 3)}
        width = draw.randint(1, kv_seq)
        masks = [f"window:{width}", f"band:{width}:{draw.randint(0, seq)}", f"gap:{width}", "causal-top-left"]
        sizes |= {"mask": draw.choice(masks)} if draw.random() < 0.2 else {}
        return self._case(chosen, {name: value for name, value in sizes.items() if name not in self._overridden})

    def _case(self, chosen: Iterable[Choice], more: Values | None = None) -> Case | None:
        """None if those values cannot go together."""
        values: Values = {"dtype": "float32", "seq": 128}
        for n, m in chosen:
            values |= self._dimensions[n][m]
        values |= more or {}
        rows = values.pop("rows", None)
        if rows and not more and "batch" not in self._overridden:
            values["batch"] = -(-rows // values.get("heads", 8))
        if values.pop("ragged", False):
            first = f"q{values['seq']}s{values.get('kv_seq', values['seq'])}"
            decoding = "q1" if values.get("memory_layout") in FUSED_LAYOUTS else "q1s17"
            values["requests"] = f"{values['batch'] if rows and rows > 1 else ''}{first}_{decoding}_q3"
        with contextlib.suppress(InputError):
            return checked_case({name: value for name, value in values.items() if value is not None})
        return None


def _may_be_large(size: Values, fixed: set[str]) -> bool:
    """Only if the options leave both lengths free, and the batch too where that is the large axis."""
    return not fixed & {"seq", "kv_seq", *(["batch"] if size["rows"] > 1 else [])}


def _traits(case: Case) -> Values:
    plain = {"value_dim": case.head_dim, "scale": case.head_dim**-0.5}
    values = properties(case) | {"ragged": case.requests}
    return values | {name: None for name, value in plain.items() if values[name] == value}


def _has(traits: Values, wanted: Values) -> bool:
    def matches(name: str, value: Any) -> bool:
        if name == "mask":
            return value.partition(":")[0] == traits[name].partition(":")[0]
        return bool(value) == bool(traits[name]) if name in _SIZED else value == traits[name]

    asked = {name: value for name, value in wanted.items() if value} or wanted  # beside anything else, unless plain
    if asked.get("kv_dtype") and bool(traits["page_size"]) != bool(wanted.get("page_size")):
        return False  # many kernels take FP8 only in pages
    return all(name in _ALWAYS_TRIED or matches(name, value) for name, value in asked.items())
