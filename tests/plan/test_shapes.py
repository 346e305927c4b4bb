"""`--shapes`, and scenario files as editors save them."""

import pytest

from attnbench.errors import InputError
from attnbench.operators.grid import parse_options
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.scenario import find_scenario
from attnbench.plan.sources import CaseSource
from support import make_case

PLAIN = """batch,heads,kv_heads,seq,head_dim,dtype,mask,softcap
1,8,8,1024,64,float16,causal,30.5
2,32,8,4096,128,bfloat16,window:1024,
"""
CASES = [
    make_case(heads=8, seq=1024, head_dim=64, dtype="float16", mask="causal", softcap=30.5),
    make_case(batch=2, heads=32, kv_heads=8, seq=4096, head_dim=128, dtype="bfloat16", mask="window:1024"),
]


@pytest.fixture
def resolve(tmp_path):
    def resolve_saved(content, **options):
        (path := tmp_path / "my shapes.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        overrides = parse_options({name: [text] for name, text in options.items()})
        return CaseSource(shapes=path, overrides=overrides).resolve("cpu", "float32")[1]

    return resolve_saved


SAME = {
    "plain": PLAIN,
    "bom and crlf": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ",").replace("4096", "4.096"),
    "thousands": PLAIN.replace("4096", '"4,096"').replace("1,8,8", "1.0,8.0,8.0"),
    "title, gaps, total": "Größen, je batch\n,,\n".encode("cp1252")
    + PLAIN.replace("5\n", "5\n,,\n# big\n").encode()
    + b"Total,40,,5120,,,,",
    "joined": PLAIN + "Mask;Seq;Data Type;Soft cap\ncausal;1k;half;30,5\n",
    "other names": """
        Comment, Batch Size, Num Heads, num_key_value_heads, SEQ_LEN, Head size, Precision, Causal, Window, Softcap
        "small, for tests", 1, 8, , 1K, 64, Half, TRUE, , 30.5
        big, 2, 32, 8, 4k , 128, torch.bfloat16, yes, 1k, none""",
}


@pytest.mark.parametrize("form", SAME)
def test_a_saved_list_gives_the_same_cases(resolve, form):
    assert resolve(SAME[form]).cases == CASES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seq,head_dims\n64,128\n", "line 1: unknown column 'head_dims'. Did you mean 'head_dim'"),
        ("seq,haeds\n64,4\n", "Did you mean 'heads'"),
        ("B,T,N,H\n1,2,3,4\n", "unknown column 'T'"),
        ("seq,seq_len\n64,128\n", "both give seq"),
        ("Title\nheads;seq\n8;8.000\n", "line 3: column seq: '8.000' could be 8 or 8000"),
        ("seq\tsoftcap\n64\t1,250\n", "line 2: column softcap: '1,250' could be 1.25 or 1250"),
        ("heads,seq\n8,1.5\n", "line 2: column seq: '1.5' is not a whole number"),
        ('heads,seq\n8,"128,256"\n', "line 2: column seq: '128,256' could be a list"),
        ("heads,seq\n8,1,024\n", "line 2: it has 3 cells"),
        ("heads,seq,note\n8,64,\n8,1,024,\n", "line 3: it has 4 cells"),
        ("batch,heads,seq\n1,64\n", "line 2: it has 2 cells"),
        ('heads,seq,note\n8,64,"wide\n8,128,x\n', "line 2: a quote"),
        ('heads,seq,note\n8,64,"\n8,128,"\n', "line 2: a quote"),
        ('heads,kv_heads,note\n8,8,"two\nlines"\n\n8,3,\n', r"line 5: heads \(8\) must be a multiple"),
        ("seq,dtype\n64,fp4\n", "line 2: column dtype: unknown value 'fp4'"),
        ("mask,causal\nnone,true\n", "line 2: mask is none, but causal is true"),
        ("window,causal\n64,false\n", "line 2: a window is causal"),
        ("1,8,1024,64\n", "no line names a property"),
        ("batch,seq\n", "no cases"),
        ("", "no cases"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line(resolve, content, message):
    with pytest.raises(InputError, match=message):
        resolve(content)


def test_a_value_that_is_also_a_column_name_stays_a_value(resolve):
    assert [case.mask for case in resolve("mask\nnone\ncausal\n").cases] == ["none", "causal"]


def test_a_hash_hides_a_column_unless_it_starts_the_line_or_counts(resolve):
    (case,) = resolve("# seq,#heads,#dropout,#seq\n64,4,0.1,9\n").cases
    assert (case.seq, case.heads, case.dropout) == (64, 4, 0)


def test_what_is_ignored_or_assumed_is_said(resolve):
    remarks = "\n".join(resolve("My list\nseq_len,heads,owner,# head_dims\n64,4,me,1\n128,,me,1\n").remarks)
    for said in ("'seq_len' is seq", "columns: 'owner'", "total: line 1", "heads is empty on line 4, so it is 8"):
        assert said in remarks
    assert "head_dim is not given, so it is 64" in remarks


def test_options_override_and_a_scenario_keeps_all_but_its_cases(tmp_path):
    (path := tmp_path / "mine.csv").write_text(PLAIN)
    source = CaseSource("cutlass-vs-flash", shapes=path, overrides={"seq": [32, 64]})
    scenario, workload = source.resolve("cpu", "float32")
    assert [(case.heads, case.seq) for case in workload.cases] == [(8, 32), (8, 64), (32, 32), (32, 64)]
    assert scenario.backends == find_scenario("cutlass-vs-flash", "cpu").backends != []
    assert scenario.name == "cutlass-vs-flash-mine"
    with pytest.raises(InputError, match="Choose one"):
        CaseSource(model="any", shapes="any.csv").resolve("cpu", "float32")


def test_a_list_runs_and_finds_a_custom_mask_beside_it(box):
    box.write("lists/Masks.py", "def Every(b, h, i, j): return j >= 0")
    box.write("lists/mine.csv", "Seq;Heads;Mask;Note\x1b[2J\n16;2;None;a\n24;4;custom:Masks.py:Every;b\n")
    outcome = box.compare(*box.plugin("fine"), "--shapes", "lists/mine.csv")
    assert outcome.table[["scenario", "seq", "heads", "status"]].to_numpy().tolist() == [
        ["mine", 16, 2, "ok"],
        ["mine", 24, 4, "ok"],
    ]
    assert "ignored columns" in outcome.err
    assert "\x1b" not in outcome.err


def test_a_scenario_may_have_a_bom_and_crlf(tmp_path):
    (path := tmp_path / "saved.toml").write_bytes('[grid]\r\nseq = "4k"\r\ndtype = "BF16"\r\n'.encode("utf-8-sig"))
    assert [(case.seq, case.dtype) for case in CaseSource(str(path)).resolve("cpu", "float32")[1].cases] == [
        (4096, "bfloat16")
    ]


@pytest.mark.parametrize("name", [*PROPERTIES, "causal", "window"])
@pytest.mark.parametrize("cell", ["int4", "-7"])
def test_a_bad_value_in_any_known_column_is_refused_with_its_cell(resolve, name, cell):
    if cell == "-7" and name in ("logit_shift", "value_outlier", "min_gate"):  # which may be negative
        cell = "-7000000"
    with pytest.raises(InputError, match=f"line 2: column {name}: .*{cell}"):
        resolve(f"{name},note\n{cell},a\n")


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("requests", "4x128"),
        ("requests", "0"),
        ("mask", "window:wide"),
        ("mask", "documents"),
        ("bias", "True"),
        ("sinks", "4"),
        ("inputs", "absent.npz"),
    ],
)
def test_a_malformed_value_is_refused_with_its_cell(resolve, name, cell):
    with pytest.raises(InputError, match=f"line 2: .*{cell}"):
        resolve(f"heads,{name}\n8,{cell}\n")


@pytest.mark.parametrize(("header", "meant"), [("sink", "sinks"), ("kv_dtyp", "kv_dtype"), ("kv_quant", "kv_dtype")])
def test_a_misspelt_column_is_refused(resolve, header, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        resolve(f"seq,dtype,{header}\n8,bf16,x\n")


def test_usual_names_from_serving_benchmarks(resolve):
    found = resolve("request_id,input_len,dtype,kv_cache_dtype,links\na,96,bf16,fp8,x\nb,32,bf16,bf16,y\n")
    assert [(case.seq, case.kv_dtype) for case in found.cases] == [(96, "fp8"), (32, None)]
    assert "  ignored columns: 'request_id', 'links'" in found.remarks


def test_sinks_and_a_bias_are_columns(resolve):
    found = resolve("seq,bias,sinks\n8,heads,no\n16,,yes\n").cases
    assert [(case.bias, case.sinks) for case in found] == [("heads", False), (None, True)]
    with pytest.raises(InputError, match="line 3: column bias"):
        resolve("seq,bias\n8,heads\n16,ful\n")
