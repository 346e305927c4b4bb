"""The line of the closing screen that names the releases."""

import pytest

from attnbench.analysis.answer.versions import versions_line


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        (
            ["cudnn=91900 flash_attn=2.8.3 numpy=2.5.2 torch=2.11.0+cu130", "cudnn=91900 jax=0.11.2 jaxlib=0.11.2"],
            "Versions: cudnn 9.19.0, flash-attn 2.8.3, jax 0.11.2, torch 2.11.0+cu130",
        ),
        (["jax=0.10.2 numpy=2.4.6", None, "jax=0.11.2 numpy=2.4.6"], "Versions: jax 0.10.2 and 0.11.2"),
        (["numpy=2.4.6"], "Versions: numpy 2.4.6"),
        ([None, ""], ""),
    ],
)
def test_it_names_each_library_that_matters_once(cells, line):
    assert versions_line(cells) == line
