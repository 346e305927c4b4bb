"""Cases in words."""

import itertools

import pytest

from attnbench.analysis.answer.summary import Summary
from attnbench.results.request_wording import requests_titles
from attnbench.results.wording import case_title, describe
from attnbench.ui.terminal.answer import print_results
from report_rows import row

MIXED = "q512s1024_62q1s1121-7038_q2048s7135"


@pytest.mark.parametrize(
    ("spelling", "words"),
    [
        (MIXED, "2 prefill chunks and 62 decoding requests, KV length 1024 to 7135"),
        ("64q1s1k-8k", "64 decoding requests, KV length 1024 to 8192"),
        ("8q4s2k", "8 decoding requests of 4 tokens, KV length 2048"),
        ("q4096_q231", "2 prompts of 231 to 4096 tokens"),
        ("q2k_q64s1k_q1s9", "1 prompt, 1 prefill chunk and 1 decoding request, KV length 9 to 2048"),
        ("32q1", "32 decoding requests"),
        ("edited", "requests edited"),
    ],
)
def test_requests_in_words(spelling, words):
    assert requests_titles([spelling, None]) == {spelling: words}


def test_heads_in_words():
    assert case_title(row("a", heads=32, kv_heads=8)).startswith(
        "batch 1, 32 query heads, 8 KV heads, seq 128, head dim"
    )
    assert describe({"heads": 8, "seq": 9, "qk_heads": 2}) == "2 query/key heads, 8 value heads, seq 9"
    assert case_title(row("a", heads=1)).startswith("batch 1, 1 head, seq 128")


def test_different_requests_never_share_a_title():
    groups = ["q64", "2q64", "q32s64", "q1s64", "2q1s32-64", "2q1s64-32", "3q1s32-64", "q2s64"]
    spellings = ["_".join(some) for count in (1, 2, 3) for some in itertools.product(groups, repeat=count)]
    spellings += [f"{'q64_' * 20}q{length}_q32" for length in (40, 41)]
    assert len({case_title(row("a", requests=one)) for one in spellings}) == len(spellings)
    assert len(set(requests_titles(spellings).values())) == len(spellings)


def test_the_terminal_gives_a_spelling_only_where_the_words_are_alike(capsys):
    spellings = [MIXED, "q64_q32_q16", "q64_q48_q16", "q64", "q32"]
    print_results(Summary([row("a", 1, requests=one, case_id=one) for one in spellings]), in_full=False)
    out = capsys.readouterr().out
    assert "2 prefill chunks and 62 decoding requests" in out
    assert [one for one in spellings if f"({one})" in out] == spellings[1:3]


def test_the_terminal_says_on_which_gpu_a_backend_failed(capsys):
    rows = [row("a", 1, device="H100"), row("a", status="wrong", reason="off", device="H200")]
    print_results(Summary(rows), in_full=False)
    assert "a: wrong on H200: off" in capsys.readouterr().out
