"""Each mask against its matrix, written out by hand."""

import numpy as np
import pytest

import attnbench
from attnbench.errors import InputError
from attnbench.operators.softmax.masks import parse_mask
from support import make_case

# Rows are separated by spaces, and batch elements by slashes.
MATRICES = [
    ("none", "111 111"),
    ("causal", "100 110 111"),
    ("causal", "11110 11111"),
    ("causal", "00 00 10 11"),
    ("causal-top-left", "10000 11000"),
    ("causal-top-left", "10 11 11"),
    ("window:2", "1000 1100 0110 0011"),
    ("window:3", "01110 00111"),
    ("band:1:2", "11100 11110 01111 00111 00011"),
    ("band:0:1", "00110 00011 00001"),
    ("band:1:1", "00 10 11 11"),
    ("gap:1", "0000 0000 1000 1100"),
    ("prefix-lm:2", "1100 1100 1110 1111"),
    ("documents:2:1", "100000 110000 001000 000100 000110 000001"),
    ("documents:2:bidirectional", "11000 11000 00110 00110 00001"),
    ("documents:3", "000110 000111"),
    ("padding:2:0", "110 110 / 000 000 / 110 110"),
    ("prefix-action:4:2:2", "11000000 11000000 11100000 11110000 11111100 11111100 11110011 11110011"),
    ("prefix-action:3:2:1:flags=3", "11100 11100 11100 11110 11101"),
    ("prefix-action:4:1:1:flags=1-1-1-1", "10000 11100 11100 11110 11111"),
    ("prefix-action:4:1:1:pad=0-1", "11000 11000 11100 11110 11111 / 11000 11000 11100 00000 11101"),
]


def matrix(text):
    return np.array([[[digit == "1" for digit in row] for row in part.split()] for part in text.split("/")])


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax.numpy"])
@pytest.mark.parametrize(("spelling", "text"), MATRICES)
def test_mask_is_its_matrix(spelling, text, framework):
    expected = matrix(text)[:, None]
    mask = parse_mask(spelling, *expected.shape[2:])
    indices = map(pytest.importorskip(framework).asarray, np.ix_(*map(np.arange, expected.shape)))
    visible = mask.visible
    if framework == "jax.numpy":  # one program compiles much faster than each of its operators alone
        visible = pytest.importorskip("jax").jit(visible)
    np.testing.assert_array_equal(np.broadcast_to(np.asarray(visible(*indices)), expected.shape), expected)
    assert mask == spelling
    assert mask.kind == spelling.split(":")[0]
    assert mask.per_batch == (len(expected) > 1)


def test_custom_mask_is_the_users_function_and_its_id_follows_the_source(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def odd(b, h, i, j):\n    return (i + j + h) % 2 == 1\n")
    case = make_case(heads=2, seq=2, kv_seq=3, mask=f"custom:{file}:odd")
    np.testing.assert_array_equal(attnbench.dense_mask(case)[0], matrix("010 101 / 101 010"))
    assert (case.mask.per_batch, case.mask.per_head) == (False, True)
    before = case.id
    file.write_text("def odd(b, h, i, j):\n    return j <= i\n")
    assert case.id == before != make_case(heads=2, seq=2, kv_seq=3, mask=f"custom:{file}:odd").id


def test_a_custom_mask_that_imports_no_neighbour_keeps_its_stored_id(box):
    box.write("mine.py", "import math\ndef near(b, h, i, j): return i - j < 2")
    box.write("not_imported.py", "WIDTH = 2")
    assert make_case(mask=f"custom:{box.folder}/mine.py:near").id == "c277207f6b7ec"


def test_a_custom_masks_id_follows_the_code_that_it_imports_from_beside_it(box):
    def id_in(folder, width):
        box.write(f"{folder}/mine.py", "from helper import WIDTH\ndef near(b, h, i, j): return i - j < WIDTH")
        box.write(f"{folder}/helper.py", "from kit.sizes import WIDTH")
        box.write(f"{folder}/kit/sizes.py", f"WIDTH = {width}")
        return make_case(mask=f"custom:{box.folder / folder}/mine.py:near").id

    assert id_in("here", "2") == id_in("moved", "2  # keys") != id_in("here", "3")


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("casual", "Did you mean 'causal'"),
        ("window", "window:KEYS"),
        ("window:0", "from 1"),
        ("band:4", "band:LEFT:RIGHT"),
        ("band:4:-1", "from 0"),
        ("causal:3", "write it as causal."),
        ("prefix-action:700:5:50", "Pass --seq 950"),
        ("prefix-action:4:2:2:pad=9", "no pad may exceed"),
        ("custom:absent.py:f", "cannot read absent.py"),
    ],
)
def test_bad_mask_says_how_to_write_it(spelling, message):
    with pytest.raises(InputError, match=message):
        parse_mask(spelling, 8, 8)


def test_a_faulty_custom_mask_is_blamed_and_not_the_backend(box):
    box.write("masks/constants.py", "STRIDE = 2")
    source = """
        from constants import STRIDE
        def fine(b, h, i, j): return j % STRIDE >= 0
        def typo(b, h, i, j): return j <= absent
        def numbers(b, h, i, j): return i - j
        def hashed(b, h, i, j): return (i * 1103515245 + j) % 7 > 2
    """
    file = box.write("masks/mine.py", source)
    masks = [f"--mask=custom:{file}:{name}" for name in ("fine", "typo", "numbers", "hashed")]
    table = box.compare(*box.plugin("plain"), "--seq", "16", *masks).table
    assert table.status.to_list() == ["ok", "error", "error", "error"]
    for reason, text in zip(table.reason[1:], ("typo raised NameError", "must return booleans", "32-bit"), strict=True):
        assert text in reason
