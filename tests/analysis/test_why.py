"""`attnbench why`: it says what the rows show, and nothing that they do not."""

import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from attnbench.analysis.investigation.kernels import is_copy
from attnbench.errors import InputError
from report_rows import FROZEN
from stored_rows import HOSTILE, has_control_characters, invoke, make_row, write_rows

FUSED = "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7"
SAME_ON_HOST = "Same kernel; the difference is on the host"


def ran(backend, kernels, **cells):
    listed = {"kernels": " | ".join(kernels), "kernel_ms": " | ".join(map(str, kernels.values()))}
    return make_row(backend, float(sum(kernels.values())), **listed | cells)


@pytest.fixture
def why(tmp_path):
    def run(rows, *arguments):
        return invoke("why", write_rows(tmp_path / "rows.csv", *rows), *(arguments or ("a", "b"))).stdout

    return run


def test_same_kernel_and_a_slow_host(why):
    out = why([ran("a", {FUSED: 0.1}, queued_ms=0.4), ran("b", {FUSED: 0.1})])
    assert SAME_ON_HOST in out
    assert re.search(r"launch overhead, roughly +0.300 +0\n", out)


@pytest.mark.parametrize("name", ["fusion_1", "triton_tem_fused__to_copy_flex_attention_ones_slice_sort_sum_2"])
def test_a_generated_name_does_not_show_the_same_code(why, name):
    out = why([ran("a", {name: 0.1}, queued_ms=0.4), ran("b", {name: 0.1})])
    assert "same kernel" not in out.lower()
    assert "They differ on the host" in out


def test_a_tie_is_blamed_on_nothing(why):
    out = why([ran("a", {FUSED: 1.004}, queued_ms=1.1), ran("b", {FUSED: 1.0})])
    assert "ties with b" in out
    assert not re.search("on the host|of the gap|the mask|peaks", out)


def test_the_gap_is_split_between_copies_and_kernels(why):
    out = why([ran("a", {FUSED: 1.25, "wrapped_transpose_1": 0.5, "memcpy": 0.25}), ran("b", {FUSED: 1.0})])
    assert "a takes 2.00× the device time of b" in out
    assert "0.750 ms more in copies and transposes: 75% of the gap" in out
    assert "0.250 ms more in its longest kernel: 25% of the gap" in out
    assert re.search(rf"1.25 +1.00 +{FUSED}", out)
    assert "on the host" not in out


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)", True),
        ("input_transpose_fusion", True),
        ("triton_poi_fused_clone_transpose_3", True),
        ("triton_poi_fused_mul_transpose_3", False),
        ("triton_tem_fused__to_copy_flex_attention_ones_slice_sort_sum_transpose_zeros_2", False),
        ("memset", False),
    ],
)
def test_copies_are_told_by_name(name, expected):
    assert is_copy(name) is expected


def test_memory_and_mask_path(why):
    case = {"heads": 4, "seq": 1024, "mask": "causal"}  # 4 × 1024² scores of 4 bytes: 16 MiB
    rows = [
        ran("a", {"softmax": 3}, case=case, peak_mem_mib=33.0, mask_path="dense"),
        ran("b", {FUSED: 1}, case=case, peak_mem_mib=1.0, mask_path="native"),
    ]
    out = why(rows)
    assert "whole score matrix, of 16.0 MiB" in out
    assert "A gets the mask as a dense array, and B as a flag" in out
    assert "score matrix" not in why([rows[0] | {"peak_mem_mib": 8.0}, rows[1]])


@pytest.mark.parametrize(
    ("a", "said"),
    [
        (make_row("a", 0.5), "a is not slower but faster: b takes 2.00×"),
        (make_row("a", 2.0), "Kernels were not recorded"),
        (make_row("a", 2.0, kernels="x | y", kernel_ms="1"), "Kernels were not recorded"),
        (make_row("a", status="wrong", reason="dq is off"), "It is wrong: dq is off"),
        (make_row("a", 2.0, timer="host"), "The timers differ"),
        (make_row("a", 2.0, driver="other"), "different drivers"),
    ],
)
def test_other_answers(why, a, said):
    assert said in why([a, make_row("b")])


def test_setup_is_weighed_against_what_a_call_saves(why):
    assert "about 30,000 calls repay" in why([make_row("a", 3.0, setup_s=5.0), make_row("b", 1.0, setup_s=65.0)])


def test_a_summary_counts_the_cases_lost_on_the_host(why):
    rows = [make_row(name, case={"seq": seq}) for name in "ab" for seq in (8, 16)]
    assert "only in a loop" not in why(rows)
    out = why([rows[0], rows[1] | {"queued_ms": 2.0}, *rows[2:]])
    assert "In 1 case A is slower only in a loop" in out
    assert "most telling case: batch 1, 2 heads, seq 16" in out


def sweep(backend, times):
    rows = []
    for seq, ms in times.items():
        cells = {"ms": ms} if ms else {"status": "oom"}
        rows.append(make_row(backend, case={"seq": seq}, flops=seq * seq * 10**6, **cells))
    return rows


def test_a_sweep_has_a_summary_its_cliffs_and_its_widest_gap(why):
    rows = sweep("a", {100: 1.0, 200: 4.0, 400: 48.0, 800: None}) + sweep(
        "b", {100: 1.0, 200: 2.0, 400: 8.0, 800: 32.0}
    )
    out = why(rows)
    assert "A is slower in 2, tied in 1, not comparable in 1" in out
    cliffs = re.findall(r"- (\w+), from seq (\d+) to (\d+): ([^(]*) \(", out)
    assert cliffs == [("a", "200", "400", "10.0 TFLOP/s falls to 3.33"), ("a", "400", "800", "ok, then oom")]
    assert "most telling case: batch 1, 2 heads, seq 400" in out
    assert "a takes 2.00×" in why(rows, "a", "b", "--seq", "200")
    assert "a takes 2.00×" in why(rows, "a", "b", "--case", rows[1]["case_id"])


def test_machines_are_kept_apart(why):
    rows = [make_row("a", 2.0), make_row("b", 12.0, device="A100"), make_row("a", 4.0, device="A100"), make_row("b")]
    h100, a100 = why(rows).split("On A100")
    assert "a takes 2.00×" in h100
    assert "b takes 3.00×" in a100
    with pytest.raises(InputError, match="share no case"):
        why(rows[:2])


def test_of_a_repeated_row_the_latest_counts_and_it_says_so(why):
    out = why([make_row("a", 3.0, started_at="2026-02-01T00:00:00Z"), make_row("a", 2.0), make_row("b")])
    assert "Only the latest" in out
    assert "a takes 3.00×" in out


VARIANTS = [make_row("a", 4.0, variant="x=1"), make_row("a", 2.0, variant="x=2"), make_row("b", variant="only")]


def test_variants(why):
    assert "a:x=1 takes 2.00× the device time of a:x=2" in why(VARIANTS, "a:x=1", "a:x=2")
    assert "a:x=1 takes 4.00× the device time of b:only" in why(VARIANTS, "a:x=1", "b")
    assert why(VARIANTS, "a [x=1]", "b [only]") == why(VARIANTS, "a:x=1", "b")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("a", "b"), "Choose from: a:x=1, a:x=2"),
        (("a:x=3", "b"), "unknown variant of a"),
        (("a [x=3]", "b"), "unknown variant of a"),
        (("c", "b"), "Choose from: a, b"),
        (("b", "b:only"), "both b:only"),
        (("a:x=1", "b", "--seq", "4k"), "Choose from: 8"),
        (("a:x=1", "b", "--case", "c0"), "case_id"),
    ],
)
def test_bad_choices_name_the_good_ones(why, arguments, said):
    with pytest.raises(InputError, match=said):
        why(VARIANTS, *arguments)


def test_text_stays_text(why):
    cells = dict.fromkeys(("detail", "warnings", "versions", "device", "mask_path", "options"), HOSTILE)
    out = why([ran("a", {HOSTILE: 2}, **cells), ran("b", {FUSED: 1}, **cells)])
    assert "[red]x[/red]" in out
    assert not has_control_characters(out)


def test_on_real_rows():
    path = FROZEN / "cutlass-vs-flash.csv"
    times = pd.read_csv(path).set_index("backend").time_ms
    out = invoke("why", path, "xformers-cutlass", "xformers-flash").stdout
    assert f"xformers-cutlass takes {times['xformers-cutlass'] / times['xformers-flash']:.2f}×" in out
    assert "Their longest kernels differ" in out
    assert "same kernel" in invoke("why", path, "xformers-cutlass", "torch-sdpa-efficient").stdout


def test_slow_decoding_is_put_down_to_few_blocks():
    out = invoke("why", FROZEN / "decode.csv", "flash-attn-4", "torch-sdpa-cudnn").stdout
    assert "8 for 132 multiprocessors" in out  # a block for each KV head, on an H100 SXM


@pytest.mark.parametrize(("column", "old"), [("plugin_digest", "p1"), ("versions", "jax=1"), ("environment", None)])
def test_other_code_is_pointed_out_and_is_no_cliff(why, column, old):
    rows = [row | {column: old} for row in sweep("a", {100: 1.0, 200: 12.0})]
    rows += [row | {column: "new"} for row in sweep("a", {400: 480.0})]
    out = why(rows + sweep("b", {100: 1.0, 200: 4.0, 400: 16.0}))
    assert f"The rows of a on H100 differ in {column} ({old or 'none'}; new)" in " ".join(out.split())
    assert re.findall(r"from seq (\d+) to", out) == ["100"]


def test_a_crash_that_left_no_versions_is_still_a_cliff(why):
    fine, failed = sweep("a", {100: 1.0, 200: None})
    out = why([fine | {"versions": "jax=1"}, failed, *sweep("b", {100: 1.0, 200: 4.0})])
    assert "ok, then oom" in out
    assert "differ in" not in out


def test_the_table_keeps_each_sweep_together(why):
    cases = [{"seq": seq, "sinks": sinks} for seq in (128, 256) for sinks in (True, False)]
    out = why([make_row(backend, case=case) for case in cases for backend in "ab"])
    listed = [(re.search(r"seq (\d+)", line)[1], "sinks" in line) for line in out.splitlines() if "=1.00×" in line]
    assert listed == [("128", False), ("256", False), ("128", True), ("256", True)]


def launched(backend, time, blocks, **cells):
    launches = f"- | grid={blocks}x1x1 block=384x1x1 registers=168 shared=65536"
    return ran(backend, {"memset": 0.001, f"{backend}_{FUSED}": time}, kernel_launches=launches, sm_count=128, **cells)


def test_too_few_blocks_are_named(why):
    out = why([launched("a", 1.3, 8), launched("b", 0.2, 256)])
    assert "8 for 128 multiprocessors, so at least 94% of them idle. That of B has 256." in out
    assert re.search(r"fills at most +6% of 128 SMs +100% of 128 SMs", out)
    assert re.search(r"shared memory, KiB +64.0 +64.0", out)


@pytest.mark.parametrize(("slow", "fast"), [(8, 8), (128, 4096), (512, 8)])
def test_blocks_are_not_blamed_where_they_explain_nothing(why, slow, fast):
    assert "too few blocks" not in why([launched("a", 1.3, slow), launched("b", 0.2, fast)])


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ({"flops": 10**11, "moved_bytes": 10**8}, "bound by arithmetic"),
        ({"flops": 10**9, "moved_bytes": 10**9}, "A reaches 40% of the peak for memory, and B 80%"),
        ({"flops": 10**9, "moved_bytes": 10**7}, "Neither is near a peak"),
        ({"queued_ms": 5.0}, "the call is host-bound: the GPU waits 50% of the time for A and 75% of the time for B"),
    ],
)
def test_what_bounds_a_case(why, cells, said):
    peaks = {"peak_tflops": 100.0, "peak_gb_per_s": 1000.0}  # 1 ms is 1e11 FLOPs, or 1e9 bytes
    assert said in why([make_row("a", 2.5, **peaks, **cells), make_row("b", 1.25, **peaks, **cells)])


def test_the_markdown_has_every_case_the_findings_and_the_versions(tmp_path):
    rows = [
        make_row(name, ms + seq, case={"seq": seq}, versions=version, device_id="cuda:0")
        for name, ms, version in (("xformers-cutlass", 200.0, "xformers=0.0.35"), ("torch-sdpa", 100.0, "torch=2.11"))
        for seq in range(1, 41)
    ]
    path, out = write_rows(tmp_path / "rows.csv", *rows), tmp_path / "dispute.md"
    printed = invoke("why", path, "xformers-cutlass", "torch-sdpa", "--out", out).stdout
    text = out.read_text()
    assert all(f"| {200 + seq}.0 | {100 + seq}.0 |" in text for seq in range(1, 41))
    assert next(line for line in printed.splitlines() if line.startswith("- xformers-cutlass takes")) in text
    assert all(part in text for part in ("xformers=0.0.35", "torch=2.11", "fmha.cutlass.FwOp", "attnbench compare"))
    with pytest.raises(InputError, match=r"ends in \.md"):
        invoke("why", path, "xformers-cutlass", "torch-sdpa", "--out", path)


def test_users_text_stays_text_in_the_markdown(tmp_path):
    text = "@team #12 GH-3 <img src=x> [a](b) *c* _d_ $e$ a|b www.f.org https://g.org ``` `h :smile: \\`i` &amp;"
    cells = dict.fromkeys(("device", "driver", "versions", "detail", "kernels"), text) | {"kernel_ms": "1"}
    rows = make_row(text, 2.0, **cells), make_row("rival", 1.0, **cells)
    failed = make_row(text, case={"seq": 7}, status="error", reason=text, **cells)
    path = write_rows(tmp_path / "rows.csv", *rows, failed, make_row("rival", case={"seq": 7}, **cells))
    invoke("why", path, text, "rival", "--out", tmp_path / "out.md")
    tokens = MarkdownIt("commonmark").enable("table").parse((tmp_path / "out.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert not re.search(
        r"[@#<$]|GH-|www\.|https|:smile", " ".join(one.content for one in inline if one.type == "text")
    )
    assert text in [child.content for child in inline]
