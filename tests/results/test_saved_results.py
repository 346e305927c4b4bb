"""Result files as spreadsheets, pandas, `cat` and crashes leave them."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnbench.errors import InputError
from attnbench.operators.registry import PROPERTIES
from attnbench.results import migration
from attnbench.results.columns import COLUMNS, Row
from attnbench.results.reader import read_rows
from attnbench.results.spreadsheets.numbers import Notation
from attnbench.results.store import Store
from attnbench.text import decode
from support import ROOT, make_case

SOURCE = ROOT / "tests/results/default_sample.csv"
FRAME = pd.read_csv(SOURCE)
TEXT = FRAME.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read_saved(content):
        (path := tmp_path / "saved.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rows(path)

    return read_saved


def edited(separator=",", frame=FRAME, **changes):
    """The file, with a function or a text in place of these columns' cells."""
    header, *records = csv.reader(io.StringIO(frame.to_csv(index=False)))
    for name, change in changes.items():
        for record in records:
            cell = record[header.index(name)]
            record[header.index(name)] = (cell and change(cell)) if callable(change) else change
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([header, *records])
    return text.getvalue()


def test_values_are_those_that_pandas_reads(read):
    frame = FRAME.assign(kernel_launches=FRAME.kernel_launches.str.removeprefix("'"))  # a leading - is guarded
    for row, expected in zip(read(TEXT), frame.to_dict("records"), strict=True):
        assert list(row) == list(COLUMNS)
        assert {name: row[name] for name in expected} == {k: None if pd.isna(v) else v for k, v in expected.items()}
        assert all(value is None or type(value) is COLUMNS[name].kind for name, value in row.items())


SAME = {
    "bom and crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "utf-16 without a bom": TEXT.encode("utf-16-le"),
    "decimal commas": "sep=;\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
    "title and empty rows": "Läufe, 2026\n,,,\n".encode("cp1252") + TEXT.replace("Z\n", "Z\n\n,,\n").encode(),
    "reversed, no last line break": FRAME.iloc[:, ::-1].to_csv(index=False).rstrip(),
    "header in words": FRAME.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ").to_csv(index=False),
    "row numbers, twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "R's gaps": FRAME.to_csv(index=False, na_rep="NA"),
    "spellings": edited(
        dtype={"float16": " Half ", "bfloat16": "BF16"}.get,
        seq=lambda cell: f"{int(cell) // 1024}K",
        kv_seq=lambda cell: f"{int(cell):,}",
        **dict.fromkeys(["mask", "phase", "status", "alibi", "load", "case_id", "variant"], str.upper),
    ),
    "thousands points": FRAME.to_csv(index=False, sep=";", decimal=",").replace(";1024;", ";1.024;"),
    "rounded scale": edited(scale=lambda cell: f"{float(cell):.2f}"),
    "leading quotes": edited(driver="'{}".format, seq="'{}".format),
    "another zone": edited(started_at=lambda cell: str(pd.Timestamp(cell).tz_convert("Etc/GMT+5"))),
}


@pytest.mark.parametrize("form", SAME)
def test_a_saved_file_gives_the_same_rows(read, form):
    assert read(SAME[form]) == read(TEXT)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "note", ["é", "2×", "µs", "Größe – 5 €", "naïve façade, ¿qué?", "€", "é" * 5000], ids=lambda x: x[:9]
)
def test_a_few_letters_among_many_figures_keep_their_meaning(read, encoding, note):
    assert read(FRAME[:1].assign(note=note).to_csv(index=False).encode(encoding))[0]["note"] == note


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")), st.integers(1, 500))
def test_valid_utf8_is_always_utf8(text, times):
    assert decode((text * times).encode()) == text * times


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["", "速い 5 €"])
def test_a_byte_order_mark_names_the_encoding(caplog, encoding, text):
    assert decode(f"\ufeff{text}\n".encode(encoding)) == text + "\n"
    assert (decode(b""), caplog.text) == ("", "")


@pytest.mark.parametrize(
    ("encoding", "note"), [("utf-16-be", "5 €"), ("cp932", "速い、メモ"), ("cp1250", "šťastný"), ("mac_roman", "ç è")]
)
def test_a_note_in_another_code_page_costs_no_figure(read, encoding, note):
    rows = read(FRAME.assign(note=note).to_csv(index=False).encode(encoding))
    assert [row | {"note": note} for row in rows] == [row | {"note": note} for row in read(TEXT)]


def test_a_later_propertys_own_column_is_read_and_held_to_its_values(read):
    first = read(TEXT)[0]
    case = {name: first[name] for name in PROPERTIES if first[name] is not None}
    frame = FRAME[:2].assign(case_id=[make_case(**case | {"sinks": True}).id, FRAME.case_id[1]])
    assert [row["sinks"] for row in read(frame.assign(sinks=["WAHR", "FALSCH"]).to_csv(index=False))] == [True, False]
    with pytest.raises(InputError, match="line 3: column sinks"):
        read(frame.assign(sinks=["true", "flase"]).to_csv(index=False))


def test_the_properties_that_row_names_have_their_columns_types():
    for name in Row.__annotations__.keys() & PROPERTIES.keys():
        column = COLUMNS[name]
        is_filled = column.filled or name in migration._FILLS
        assert Row.__annotations__[name] == (column.kind if is_filled else column.kind | None), name


def test_joined_files_keep_their_own_columns_and_separators(read):
    other = FRAME.assign(note="für mich").iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",")
    rows = read(TEXT.encode() + TEXT.encode("utf-8-sig") + b"Second GPU\n" + other.encode("cp1252"))
    assert rows == [*read(TEXT), *read(TEXT), *(row | {"note": "für mich"} for row in read(TEXT))]


def test_a_users_columns_are_kept_through_a_rewrite(read, tmp_path):
    first = FRAME[:1].assign(Status="seen", gain="-1.5").to_csv(index=False)
    rows = read(first + FRAME[1:2].assign(note="=1+1\nsee above").to_csv(index=False))
    Store(path := tmp_path / "out.csv", rows).write()
    table = pd.read_csv(path)
    assert (table.Status[0], table.status[0], table.gain[0]) == ("seen", FRAME.status[0], -1.5)
    assert table.note[1] == "'=1+1\nsee above"
    assert read_rows(path)[1]["note"] == "=1+1\nsee above"


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        ("flops", "5.49756E+11", 549_756_000_000),
        ("kernel_ms", "0,0123", "0.0123"),
        ("error", "Inf", float("inf")),
        ("lse", "WAHR", True),
        ("mask", "Window : 4K", "window:4096"),
        ("reason", "a\x1b[2Jb\u202ec", "a [2Jb c"),
        ("started_at", "12/25/2026 1:08 PM", "2026-12-25T13:08:00Z"),
        ("started_at", "01.02.26 10:08", "2026-02-01T10:08:00Z"),
        ("started_at", "2026/02/01 10:08", "2026-02-01T10:08:00Z"),
        ("started_at", "2026-02-01 10:08:00 UTC", "2026-02-01T10:08:00Z"),
        ("started_at", "25/12/2026, 10:08:00", "2026-12-25T10:08:00Z"),
        ("moved_bytes", "1\u202f234\u202f567", 1_234_567),
        ("started_at", "45658,5", "2025-01-01T12:00:00Z"),
    ],
)
def test_a_rewritten_cell_is_understood(read, column, cell, value):
    assert read(edited(";", **{column: cell}))[0][column] == value


def test_a_commits_date_is_read_as_a_date_so_that_history_keeps_its_order(read):
    saved = FRAME.assign(commit="abc", committed_at="2026-02-01 15:38:00+05:30").reindex(columns=list(COLUMNS))
    assert read(edited(frame=saved))[0]["committed_at"] == "2026-02-01T10:08:00Z"


def test_a_rounded_scale_is_restored_only_to_the_cases_own(read):
    shape = FRAME[["batch", "heads", "seq", "head_dim", "dtype", "mask", "phase"]].to_dict("records")[0]
    for scale, cell in ((144**-0.5, "0.083333333"), (0.12, "0.12")):
        case = make_case(**shape, scale=scale)
        assert read(edited(frame=FRAME[:1], case_id=case.id, scale=cell))[0]["scale"] == scale


UNCLEAR = [
    (edited(time_ms="fast"), "line 2: column time_ms: 'fast' is not a number"),
    (edited(time_ms="0.00"), "line 2: column time_ms: '0.00' is not above 0"),
    (edited(seq="1.31E+05"), "line 2: column seq: '1.31E.05' may have been rounded"),
    (edited(seq=""), "line 2: column seq: it has no value"),
    (edited(status="okay"), "line 2: column status: unknown value"),
    (edited(started_at="01/02/2026 10:00"), "line 2: .* could be day/month or month/day"),
    (edited(started_at="2026-01-02 10:00 XYZ"), "line 2: .* is not a date"),
    (edited(time_ms="1e999999999"), "line 2: column time_ms: '1e999999999' is not a number"),
    (edited(seq="1,0e999999999"), "line 2: column seq: '1,0e999999999' is not a number"),
    (edited(";", time_ms="111.855.1"), "line 2: column time_ms"),
    (edited(";", time_ms="111855"), "line 3: .* taken for thousands"),
    (FRAME.assign(schema=2).drop(columns="mask").to_csv(), "line 2: it has schema 2.* Upgrade"),
    (FRAME.drop(columns="time_ms").to_csv(), "no column time_ms"),
    (TEXT.rstrip() + TEXT, f"line {len(FRAME) + 1}: it has {2 * len(FRAME.columns) - 1} cells"),
    (TEXT + "1,custom,c12\n", f"line {len(FRAME) + 2}: it has 3 cells"),
    ("".join(sorted(TEXT.splitlines(keepends=True))), "line 1: it has figures, but the header is on line"),
    (TEXT.encode("utf-16") + b"ab" * 9, f"line {len(FRAME) + 2}: it has 1 cells"),
    (b"PK\x03\x04", "workbook"),
]


@pytest.mark.parametrize(("content", "message"), UNCLEAR, ids=[message for _, message in UNCLEAR])
def test_what_is_unclear_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_row_torn_at_any_byte_is_dropped(read):
    whole = edited(frame=FRAME[:2], reason='naïve, "quoted"').replace("\r", "").encode()
    rows, start = read(whole), whole.index(b"\n1,", whole.index(b"\n") + 1)
    for end in [
        *range(start, start + 90),
        *range(start + 90, len(whole) - 25, 9),
        *range(len(whole) - 25, len(whole) - 1),
    ]:
        assert read(whole[:end]) == rows[:1], end
    assert read(whole[:-1]) == rows


@pytest.mark.parametrize("date", ["2026-12-25", "2026-12-25 10:08:09", "25/12/2026 10:08", "2026-12-25T10:08:09"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_last_row_with_a_rewritten_date_is_not_taken_for_torn(read, date, count):
    assert len(read(edited(frame=FRAME[:count], started_at=date).rstrip())) == count


@given(st.decimals(0, 10**7, places=3), st.sampled_from([".,", ",.", ", ", ".'", ",", "."]), st.booleans())
def test_a_number_is_read_right_or_refused(number, marks, has_witness):
    text = f"{number:,}".translate({ord("."): marks[0], ord(","): marks[1:]})
    try:
        assert Notation([text, f"0{marks[0]}5"] if has_witness else [text], ";").real(text) == float(number)
    except InputError:
        assert not has_witness
        assert 1 <= number < 1000


@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_rounded_times_are_refused(read, form):
    frame = pd.read_csv(ROOT / "tests/results/decode_sample.csv")
    with pytest.raises(InputError, match=r"line \d+: time_ms 0.\d+ seems to have been rounded"):
        read(frame.to_csv(index=False, float_format="%.2f", **form))


def test_a_rounded_time_shows_where_tflops_was_rounded_away(read):
    frame = FRAME[FRAME.status == "ok"][:1].assign(time_ms=0.03, tflops=0.0, moved_bytes=32768, gb_per_s=1.25)
    with pytest.raises(InputError, match=r"line 2: time_ms 0\.03 .* give 0\.02621"):
        read(frame.to_csv(index=False))


def test_times_that_were_scaled_or_barely_rounded_are_read(read):
    frame = pd.read_csv(ROOT / "tests/results/decode_sample.csv")
    for times in (frame.time_ms * 1.1, frame.time_ms * 2, frame.time_ms.round(4)):
        assert len(read(frame.assign(time_ms=times).to_csv(index=False))) == len(frame)
