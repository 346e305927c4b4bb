"""`same_as` against brute force, on masks written out again from their documented rules."""

import itertools
import random

import pytest

from attnbench.kit.stop_gradient import parts_of
from attnbench.operators.softmax.masks import parse_mask
from support import make_case


def draw_mask(draw, kv_seq):
    """A spelling, and whether the query at index i and position p sees key j in batch element b."""
    m, n = draw.randint(0, kv_seq + 1), draw.randint(0, kv_seq + 1)
    document = [number for number, length in enumerate([m + 1, n + 1] * kv_seq) for _ in range(length)]
    masks = {
        "none": lambda b, i, p, j: True,
        "causal": lambda b, i, p, j: j <= p,
        "causal-top-left": lambda b, i, p, j: j <= i,
        f"window:{m + 1}": lambda b, i, p, j: p - (m + 1) < j <= p,
        f"band:{m}:{n}": lambda b, i, p, j: p - m <= j <= p + n,
        f"gap:{m}": lambda b, i, p, j: p - j > m,
        f"prefix-lm:{m}": lambda b, i, p, j: j < m or j <= p,
        f"padding:{m}:{n}": lambda b, i, p, j: j < (m, n)[b],
        f"documents:{m + 1}:{n + 1}": lambda b, i, p, j: j <= p and document[p] == document[j],
        f"documents:{m + 1}:{n + 1}:bidirectional": lambda b, i, p, j: p >= 0 and document[p] == document[j],
    }
    return draw_prefix_action(draw, kv_seq) if kv_seq > 1 and draw.random() < 0.3 else draw.choice([*masks.items()])


def draw_prefix_action(draw, kv_seq):
    prefix = draw.randint(1, kv_seq - 1)
    size = draw.choice([1, kv_seq - prefix])
    cuts = [0, *sorted(draw.choices(range(prefix + 1), k=3)), prefix]
    runs = [end - start for start, end in itertools.pairwise(cuts)]
    sums = list(itertools.accumulate(number % 2 for number, run in enumerate(runs) for _ in range(run)))
    pad = [draw.choice([0, 0, 0, 1, prefix]) for _ in range(2)]

    def sees(b, i, p, j):
        real = prefix - pad[b]
        if p < prefix:
            return 0 <= p < real and j < real and sums[j] <= sums[p]
        return j < real or (j >= prefix and (j - prefix) // size == (p - prefix) // size)

    lists = f"flags={'-'.join(map(str, runs))}:pad={pad[0]}-{pad[1]}"
    return f"prefix-action:{prefix}:{(kv_seq - prefix) // size}:{size}:{lists}", sees


def assert_exact(mask, sees):
    offset = mask.kv_seq - mask.seq
    cells = list(itertools.product(range(2), range(mask.seq), range(mask.kv_seq)))
    seen = {(b, i, j) for b, i, j in cells if sees(b, i, i + offset, j)}
    assert mask.same_as("none") is (seen == set(cells)), vars(mask)
    assert mask.same_as("causal") is (seen == {(b, i, j) for b, i, j in cells if j <= i + offset}), vars(mask)
    assert mask.same_as("causal-top-left") is (seen == {(b, i, j) for b, i, j in cells if j <= i}), vars(mask)
    assert mask.same_as(str(mask))
    assert not mask.same_as("window:99")


def test_a_mask_is_the_same_as_a_flag_exactly_when_it_shows_the_same_keys():
    draw = random.Random(0)
    for _ in range(8000):
        seq, kv_seq = draw.randint(1, 6), draw.randint(1, 6)
        spelling, sees = draw_mask(draw, kv_seq)
        assert_exact(parse_mask(spelling, seq, kv_seq), sees)


def test_so_are_the_two_parts_of_a_stop_gradient():
    draw = random.Random(0)
    for _ in range(3000):
        seq = draw.randint(2, 6)
        spelling, sees = draw_mask(draw, seq)
        if spelling.startswith("prefix") and 0 < int(spelling.split(":")[1]) < seq:
            for part in parts_of(make_case(seq=seq, mask=spelling, stop_gradient=True)):
                assert_exact(part.mask, sees)


@pytest.mark.parametrize("spelling", ["window:99999999", "band:99999999:0", "documents:99999999", "prefix-lm:1"])
def test_the_longest_case_is_answered_without_looking_at_its_keys(spelling):
    mask = parse_mask(spelling, 2**24, 2**24)
    assert mask.same_as("causal")
    assert not mask.same_as("none")
