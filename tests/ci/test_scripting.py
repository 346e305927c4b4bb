"""What scripts rely on: `--strict`, `--json`, and the ways to run part of `check`."""

import json

import pytest

import attnbench
from attnbench.results.columns import COLUMNS
from stored_rows import invoke, work_in

NAN = "def run(q, k, v): return q * np.nan"
CASE = ("--device", "cpu", "--batch", 1, "--heads", 1, "--seq", 8, "--head-dim", 8)


@pytest.fixture(autouse=True)
def _in_the_box(box, monkeypatch):
    work_in(box, monkeypatch)


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_strict_fails_a_run_with_one_wrong_row(box):
    arguments = ("compare", *box.plugin("right"), *box.plugin("nan", NAN), *CASE, "--out", "out.csv", "--json")
    for options, code in (((), 0), (("--resume", "--strict"), 1)):
        outcome = invoke(*arguments, *options)
        answer = strict_json(outcome.stdout)
        assert (outcome.exit_code, answer["passed"]) == (code, not code)
        assert [(list(row), row["status"]) for row in answer["rows"]] == [(list(COLUMNS), s) for s in ("ok", "wrong")]


def test_bad_input_is_one_json_object_too(box):
    outcome = box.run("diff", "old.csv", "new.csv", "--json")
    answer = strict_json(outcome.out)
    assert (outcome.code, answer["passed"], answer["rows"]) == (2, False, [])
    assert answer["error"] in outcome.err


def test_check_stops_at_its_first_failure(box):
    outcome = invoke("check", *box.plugin("nan", NAN), "--device", "cpu", "--fail-fast", "--json")
    answer = strict_json(outcome.stdout)
    assert (outcome.exit_code, answer["passed"]) == (1, False)
    assert [(row["topic"], row["status"]) for row in answer["rows"]] == [("basic", "wrong")]
    assert answer["smallest_failures"][0]["command"].startswith("attnbench compare --backend nan.py")
    with pytest.raises(AssertionError, match="nan failed 1 of 1 cases, on head dims"):
        attnbench.check("nan.py", device="cpu", topic="head dims", fail_fast=True)


def test_a_known_fault_is_marked_and_the_other_topics_stay_green(box, capsys):
    box.plugin("mine", "def run(q, k, v): return attention(q, k, v) * (1 + (q.shape[2] == 1))")
    test = "import attnbench\ntest = attnbench.check_tests('mine.py', device='cpu', xfail={'one query': 'doubled'})"
    box.write("test_marked.py", test)
    selected = [f"test_marked.py::test[{topic}]" for topic in ("basic", "one query")]
    assert pytest.main([*selected, "--import-mode=importlib", "-p", "no:cacheprovider"]) == 0
    assert "1 passed, 1 xfailed" in capsys.readouterr().out
    with pytest.raises(ValueError, match="Did you mean 'one query'"):
        attnbench.check_tests("mine.py", device="cpu", xfail={"one querry": ""})


def test_a_suite_that_runs_no_case_is_not_green(box, capsys):
    box.plugin("never", "def prepare(case): raise NotImplementedError\ndel run")
    test = "import attnbench\ntest = attnbench.check_tests('never.py', device='cpu', seq=8, xfail={'basic': ''})"
    box.write("test_never.py", test)
    options = ("--import-mode=importlib", "-p", "no:cacheprovider", "-x")
    for selected, code, said in [("", 1, "is in xfail"), ("::test[head dims]", 0, "1 skipped")]:
        assert pytest.main([f"test_never.py{selected}", *options]) == code
        assert said in capsys.readouterr().out
    box.write("test_whole.py", test.replace("'basic': ''", ""))
    assert pytest.main(["test_whole.py", *options]) == 1
    assert "passed no case of any topic" in capsys.readouterr().out
