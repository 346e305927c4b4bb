"""Cases that cross the suite's dimensions, since many faults need two things at once."""

import contextlib
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

from attnbench.errors import InputError
from attnbench.problem import features
from attnbench.problem.case import Case, properties
from attnbench.problem.grid import Grid, checked_case
from attnbench.problem.properties import LENGTHS

Values = dict[str, Any]
Choice = tuple[int, int]  # a dimension, and one of its values
Pair = frozenset[Choice]

_STORAGE = {"ragged": False, "page_size": None, "kv_dtype": None, "latent": False}
_NO_FEATURE = {one.name: one.default for feature in features.ALL for one in feature.properties[:1]} | {"lse": False}
# Only the presence of these is matched with what a backend has passed.
_SIZED = ("ragged", "value_dim", "scale", "softcap")
_ALWAYS_TRIED = (*LENGTHS, "heads", "kv_heads")
_TRIES = 40  # to draw a case that can be
_SWAMPING_SHIFT = 1000  # it saturates a softcap, and in 16 bits it rounds the scores away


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
        {"latent": True},
    ]
    logits = [{}, {"logit_gain": 32.0}, *_each("logit_shift", -120.0, -30000.0, 20000.0), {"value_outlier": 1000.0}]
    return [
        _together("seq kv_seq", (128, 128), (1, 1), (1, 257), (65, 65), (33, 130), (70, 33)),
        _each("mask", "none", "causal", "window:17", "documents:20:7", "padding:40:1", "prefix-lm:9"),
        [{"logit_gain": 1.0, "logit_shift": 0.0, "value_outlier": 0.0} | one for one in logits],
        [_NO_FEATURE | one for one in ({}, *switches, {"lse": True})],
        [_STORAGE | one for one in storages],
        _each("memory_layout", "contiguous", "bshd", "bhsd", "sliced", "unaligned"),
        _together("batch heads kv_heads", (2, 2, 2), (1, 1, 1), (2, 4, 2), (1, 3, 1)),
        _each("head_dim", 64, 40, 128, 256),
        _each("dtype", "float16", "bfloat16", "float32"),
        _each("phase", "fwd", "fwdbwd"),
        [{}, {"scale": 0.3}, {"value_dim": 32}],
    ]


def _hides(one: Values, other: Values) -> bool:
    """Whether a fault that needs the other value may have no effect beside this one."""
    if one.get("kv_seq") == 1 or abs(one.get("logit_shift", 0)) > _SWAMPING_SHIFT:
        return True
    if "memory_layout" in other:  # with one head or one token, both orders are the same memory
        return 1 in (one.get("kv_heads"), one.get("seq"))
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
            free = [{name: value for name, value in one.items() if name not in fixed} for one in values]
            taken = [
                one for n, one in enumerate(free) if one not in free[:n] and any(_has(case, one) for case in known)
            ]
            self._dimensions.append(taken or [{}])
        self._choices = [(n, m) for n, values in enumerate(self._dimensions) for m in range(len(values))]
        pairs = map(frozenset, itertools.combinations(self._choices, 2))
        self._uncovered = {pair for pair in pairs if len(dict(pair)) == 2 and self._case(pair)}
        self._pairs_of: dict[Case, set[Pair]] = {}
        values_of = {(n, m): self._dimensions[n][m] for n, m in self._choices}
        ours = [choice for choice in self._choices if choice[0] >= len(overrides)]  # the user's cannot be avoided
        self._hidden_by = {
            choice: {other for other in ours if _hides(values_of[other], values_of[choice])} for choice in self._choices
        }

    def covering(self, draw: random.Random, most: int) -> list[Case]:
        """Few cases that hold every pair of values that has not run. Each starts from one, and adds greedily."""
        cases: list[Case] = []
        left = set(self._uncovered)
        while left and len(cases) < most:
            chosen = set(first := min(left, key=sorted))
            for n in (n for n in range(len(self._dimensions)) if n not in dict(chosen)):
                own = [choice for choice in self._choices if choice[0] == n]
                draw.shuffle(own)
                shown = {choice: self._shown({*chosen, choice}) & left for choice in own}
                own.sort(key=lambda choice: (first not in shown[choice], -len(shown[choice])))
                chosen |= set(itertools.islice((choice for choice in own if self._case({*chosen, choice})), 1))
            case = self._case(chosen)
            assert case
            self._pairs_of[case] = self._shown(chosen) | {first}
            left -= self._pairs_of[case]
            cases.append(case)
        return cases

    def _shown(self, chosen: set[Choice]) -> set[Pair]:
        """The pairs that no third value hides."""
        hiding = {choice: self._hidden_by[choice] & chosen for choice in chosen}
        return {frozenset((a, b)) for a, b in itertools.combinations(chosen, 2) if hiding[a] | hiding[b] <= {a, b}}

    def has_run(self, case: Case) -> None:
        self._uncovered -= self._pairs_of[case]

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
        if values.pop("ragged", False):
            values["requests"] = f"q{values['seq']}s{values.get('kv_seq', values['seq'])}_q1s17_q3"
        with contextlib.suppress(InputError):
            return checked_case({name: value for name, value in values.items() if value is not None})
        return None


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
    return all(name in _ALWAYS_TRIED or matches(name, value) for name, value in asked.items())
