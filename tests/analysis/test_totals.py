"""Weighted workloads, and the totals that are printed for them."""

import json

import pytest

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.report.markdown import markdown_of
from attnbench.analysis.report.templating import render
from attnbench.errors import InputError
from attnbench.plan.model_configs.reader import read_model
from attnbench.plan.shapes.reader import read_shapes
from attnbench.ui.terminal.answer import print_results
from report_rows import MARKUP, row, written

PROGRAM = {"program_backend": "torch-sdpa", "program_s": 10.0}


def calls_in(tmp_path, text):
    (path := tmp_path / "shapes.csv").write_text(text)
    return [(entry.case.seq, entry.calls) for entry in read_shapes(path, "float32", {}).entries]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seq,calls\n8,3\n16,\n8,4\n32,0\n", [(8, 7), (16, 1)]),
        ("Count;seq_len\n1 200;8\n", [(8, 1200)]),
        ("seq\n8\n8\n16\n", [(8, 2), (16, 1)]),
        ("seq,calls\n8,3\n,3\n", [(8, 3)]),  # a spreadsheet's sum below the column
    ],
)
def test_equal_rows_add_up(tmp_path, text, expected):
    assert calls_in(tmp_path, text) == expected


@pytest.mark.parametrize("cell", ["-1", "1.5", "many"])
def test_a_bad_count_is_refused_with_its_place(tmp_path, cell):
    with pytest.raises(InputError, match="line 2: column calls"):
        calls_in(tmp_path, f"seq,calls\n8,{cell}\n")


def test_a_result_file_counts_each_case_once(tmp_path):
    path = written(tmp_path / "results.csv", [row("a", 1, calls=5), row("b", 2, calls=5)])
    assert [entry.calls for entry in read_shapes(path, "float32", {}).entries] == [5]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "llama", "num_hidden_layers": 5}, [5]),
        ({"model_type": "gemma3_text", "num_hidden_layers": 26, "sliding_window": 8}, [4, 22]),
        ({"layer_types": ["full_attention", *["sliding_attention"] * 2], "sliding_window": 8}, [1, 2]),
        ({"model_type": "bart", "is_encoder_decoder": True, "encoder_layers": 3, "decoder_layers": 2}, [2, 2, 3]),
    ],
)
def test_a_model_weights_each_kind_of_layer(tmp_path, config, expected):
    (path := tmp_path / "config.json").write_text(json.dumps(config | {"hidden_size": 32, "num_attention_heads": 4}))
    overrides = {"phase": ["fwdbwd"], "seq": [32], "kv_seq": [48]}
    assert sorted(entry.calls for entry in read_model(str(path), "cpu", "float32", overrides, 1).entries) == expected


def advice(rows):
    (totals,) = Summary(rows).totals
    return " ".join(totals.sentences)


def test_the_best_single_backend_is_best_in_sum_and_serves_every_case():
    rows = [row("a", 1, seq=1, calls=100), row("b", 2, seq=1, calls=100), row("c", 0.5, seq=1, calls=100)]
    rows += [row("a", 30, seq=2), row("b", 10, seq=2), row("c", seq=2, status="unsupported")]
    assert "each case, attention takes 60.0 ms" in advice(rows)
    assert "single backend is a: attention takes 130 ms" in advice(rows)


def test_a_backend_that_is_wrong_in_one_case_is_advised_in_none():
    rows = [
        row("a", 1, seq=1, calls=9),
        row("b", 2, seq=1, calls=9),
        row("a", seq=2, status="wrong"),
        row("b", 2, seq=2),
    ]
    (totals,) = Summary(rows).totals
    assert {line[totals.columns.index("best")] for line in totals.lines} == {"b"}


def test_the_gain_is_the_ratio_applied_to_the_programs_own_time(capsys):
    use = PROGRAM | {"calls": 1000, "program_ms": 4.0}
    print_results(Summary([row("torch-sdpa", 2, **use), row("torch-sdpa-flash", 1, **use)]), False)
    out = capsys.readouterr().out
    assert out.lstrip().startswith("Attention is 40% of")
    assert "2.00 s in place of 4.00 s, so the program would take 8.00 s (1.25×" in out
    assert "sdpa_kernel(SDPBackend.FLASH_ATTENTION)" in out


def test_a_case_that_runs_on_two_backends_has_both_as_its_baseline(tmp_path):
    text = "name,calls,seq,program_backend,program_ms\na.py:3,900,8,torch-sdpa,2\na.py:7,100,8,torch-sdpa-math,22\n"
    (path := tmp_path / "workload.csv").write_text(text)
    (entry,) = (workload := read_shapes(path, "float32", {})).entries
    assert (entry.called_from, workload.called_backends) == ("a.py:7", ["torch-sdpa", "torch-sdpa-math"])
    use = entry.columns | {"program_s": 10.0}
    rows = [row("torch-sdpa", 1, **use), row("torch-sdpa-math", 11, **use)]
    assert "2.00 s in place of 4.00 s" in advice(rows)
    assert "no right result" not in advice(rows)


def test_a_needless_mask_tensor_is_the_baseline_and_no_kernel_is_pinned_around_it():
    use = PROGRAM | {"calls": 1000, "program_ms": 4.0, "program_backend": "torch-sdpa [mask_tensor=true]"}
    rows = [row("torch-sdpa", 4, variant="mask_tensor=true", **use), row("torch-sdpa-flash", 1, **use)]
    (totals,) = Summary(rows).totals
    assert "1.00 s in place of 4.00 s" in advice(rows)
    assert "remove the mask tensor where it hides nothing" in advice(rows)
    assert not totals.code  # on a GPU, the flash kernel refuses a mask tensor


MASKED = {"calls": 9, "called_from": "a.py:7", "program_backend": "torch-sdpa [mask_tensor=true]"}


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"mask": "causal", "seq": 8, "kv_seq": 8}, "is_causal=True."),
        ({"mask": "causal-top-left", "seq": 4, "kv_seq": 8}, "is_causal=True."),
        ({"mask": "causal", "seq": 4, "kv_seq": 8}, "causal_lower_right(q_len, k_len)."),
        ({"mask": "none"}, "a.py:7 where it hides nothing."),
        ({"mask": "causal", "called_from": None}, "which a trace does not show. `attnbench profile` reads the masks."),
    ],
)
def test_what_replaces_a_mask_tensor_gives_the_same_result(values, remedy):
    use = MASKED | values
    assert remedy in advice([row("torch-sdpa", 4, variant="mask_tensor=true", **use), row("torch-sdpa", 1, **use)])


def test_another_backends_gain_is_not_put_down_to_the_mask_tensor():
    rows = [row("torch-sdpa", 4, variant="mask_tensor=true", **MASKED), row("torch-sdpa", 4, **MASKED)]
    assert "remove the mask" not in advice([*rows, row("mine", 1, **MASKED)])


def test_calls_without_a_case_count_as_attention():
    (totals,) = Summary([row("torch-sdpa", 2, **PROGRAM, calls=100, program_ms=3.0, left_out_s=8.9)]).totals
    assert totals.headline.startswith("Attention is 92% of")
    assert "no more than" not in totals.headline


def test_noise_is_no_reason_to_keep_a_backend():
    rows = [row("torch-sdpa", 8, **PROGRAM, time_low_ms=0.5), row("torch-sdpa-flash", 0.8, **PROGRAM)]
    assert advice(rows).startswith("The noise is too high to tell")


def test_a_mask_tensor_among_other_calls_is_not_placed_at_their_line():
    use = {"calls": 9, "called_from": "a.py:7", "program_backend": "8 x torch-sdpa + 1 x torch-sdpa [mask_tensor=true]"}
    rows = [row("torch-sdpa", 4, variant="mask_tensor=true", **use), row("torch-sdpa", 1, **use)]
    assert "remove the mask tensor where" in advice(rows)


def test_a_kernel_that_wins_in_one_place_only_is_pinned_there():
    rows = []
    for seq, flash_ms in ((1, 1), (2, 9)):
        use = PROGRAM | {"seq": seq, "calls": 100, "called_from": f"model.py:{seq}"}
        rows += [row("torch-sdpa", 2, **use), row("torch-sdpa-flash", flash_ms, **use)]
    assert Summary(rows).totals[0].code[1].endswith("FLASH_ATTENTION): ...  # around the call at model.py:1")


@pytest.mark.parametrize("left_out", [{"left_out_s": 1.0}, {"program_s": None}])
def test_no_kernel_is_pinned_around_calls_that_were_left_out(left_out):
    use = PROGRAM | {"calls": 100, "called_from": "model.py:1"} | left_out
    rows = [row("torch-sdpa", 2, **use), row("torch-sdpa-flash", 1, **use)]
    assert Summary(rows).totals[0].code[1].endswith("around the call at model.py:1")


def test_a_call_on_the_math_kernel_is_told_to_reshape_and_not_to_pin_another():
    use = MASKED | {"program_backend": "torch-sdpa [fused=false]"}
    rows = [row("torch-sdpa", 4, variant="fused=false", **use), row("torch-sdpa-flash", 1, **use)]
    assert "math kernel at a.py:7. Give q, k, v and the mask four axes" in advice(rows)
    assert not Summary(rows).totals[0].code


def test_a_tie_is_no_reason_to_switch():
    use = PROGRAM | {"calls": 1000, "program_ms": 0.3}
    (totals,) = Summary([row("torch-sdpa", 2, **use), row("torch-sdpa-flash", 1.99, **use)]).totals
    assert totals.headline.startswith("Attention is 3% of")
    assert totals.sentences[0].startswith("Keep torch-sdpa:")
    assert not totals.code


def test_a_call_counts_at_its_loop_time_where_the_host_is_the_limit():
    rows = [row("a", 0.01, queued_ms=0.1, calls=10), row("b", 0.02, queued_ms=0.021, calls=10)]
    assert "single backend is b: attention takes 0.200 ms" in advice(rows)


def test_compiling_counts_only_where_it_recurs_for_each_length():
    def rows(shapes, setups):
        for kv_seq, setup_s in zip((200, 400), setups, strict=True):
            use = {"seq": 1, "kv_seq": kv_seq, "calls": 1000, "distinct_shapes": shapes}
            yield from (row("jit", 1, setup_s=setup_s, **use), row("plain", 2, setup_s=0.01, **use))

    assert "single backend is plain" in advice(list(rows(100, (2, 2))))
    assert "single backend is jit" in advice(list(rows(100, (20, 0.01))))
    assert "single backend is jit" in advice(list(rows(1, (2, 2))))


def test_the_reports_have_totals_only_for_a_weighted_workload():
    summary = Summary([row("a", 1, calls=1234, called_from=MARKUP)])
    assert "1,234 calls" in markdown_of(summary)
    assert "1,234 calls" in (page := render("totals.html", summary=summary))
    assert "<img" not in page
    assert not Summary([row("a", 1, calls=1)]).totals
