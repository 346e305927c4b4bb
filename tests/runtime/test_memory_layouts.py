"""The memory layouts `fused`, `strided` and `wide`."""

import numpy as np
import pytest
import torch

from attnbench.errors import InputError
from attnbench.judge.transfer import Transfer
from attnbench.operators.grid import checked_case
from attnbench.operators.softmax.inputs.drawing import random_inputs
from attnbench.problem import storage
from attnbench.reference.arrays import Arrays, TorchArrays
from attnbench.runtime.devices import open_runtime
from support import ROOT

SHAPE = {"batch": 2, "heads": 4, "kv_heads": 2, "seq": 6, "head_dim": 8, "value_dim": 4, "dtype": "float32"}
# Each plugin notes the strides of q, in elements.
NOTING = """
    import attnbench
    plain = prepare
    def prepare(case):
        made = plain(case)
        run, *backward = made if isinstance(made, tuple) else (made,)
        def noting(q, k, v):
            if FRAMEWORK != "jax":
                strides = q.stride() if FRAMEWORK == "torch" else [n // q.itemsize for n in q.strides]
                attnbench.note(detail=" ".join(map(str, strides[1:])))
            return run(q, k, v)
        return noting, *backward
    FEATURES = (*FEATURES, "ragged")
"""


def written(arrays, case):
    inputs = random_inputs(arrays, case, 0)
    memory = np.zeros(storage.shared_bytes(case) // 4, "float32")
    Transfer(arrays, open_runtime("cpu"), case, memory.ctypes.data, "BHSD").write(inputs)
    return [np.asarray(inputs[name]) for name in "qkv"], memory


def projection(q, k, v):
    return np.concatenate([x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1) for x in (q, k, v)], -1)


@pytest.mark.parametrize("arrays", [Arrays(), TorchArrays("cpu")])
def test_fused_inputs_lie_as_a_projection_leaves_them(arrays):
    case = checked_case(SHAPE | {"memory_layout": "fused"})
    qkv, memory = written(arrays, case)
    want = projection(*qkv)
    assert np.array_equal(memory[: want.size].reshape(want.shape), want)
    assert storage.input_bytes(case) == want.nbytes


def test_a_wide_layout_crosses_2_to_the_31_by_its_token_stride_alone():
    case = checked_case(SHAPE | {"batch": 1, "seq": 2048, "memory_layout": "wide"})
    slot = storage.slots(case, "BHSD")["v"]
    v = slot.view(torch.empty(slot.shape, device="meta"))
    assert v.shape == (1, 2048, 2, 4)
    assert v.stride(1) * 1791 < 2**31 < v.stride(1) * 1792
    assert v.stride(1) % 64 == 0  # kernels need aligned rows


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"kv_seq": 9}, "Make --kv-seq equal --seq"),
        ({"requests": "q4_q1s9"}, "without cached keys"),
        ({"page_size": 16}, "Remove --page-size"),
        ({"latent": True}, "Remove --latent"),
        ({"kv_dtype": "fp8"}, "Remove --kv-dtype"),
        ({"memory_layout": "wide"}, "at least 256 tokens"),
    ],
)
def test_what_no_projection_gives_is_refused(values, remedy):
    with pytest.raises(InputError, match=remedy):
        checked_case(SHAPE | {"memory_layout": "fused"} | values)


def test_every_framework_is_checked_and_timed_on_views(box):
    templates = ROOT / "harness/attnbench/ui/templates"
    frameworks = ("numpy", "torch", "jax")
    plugins = [box.plugin(name, NOTING, (templates / f"{name}_plugin.py").read_text()) for name in frameworks]
    box.write("shapes.csv", "requests,batch,seq\n,2,6\nq5_q3,,\n")
    case = ("--heads=4", "--kv-heads=2", "--head-dim=8", "--value-dim=4", "--mask=causal", "--phase=fwdbwd")
    table = box.compare(*sum(plugins, ()), "--shapes=shapes.csv", *case, "--memory-layout=fused,strided").table
    assert table.status.to_list() == ["ok"] * 12, table.reason.to_list()
    assert table.time_ms.notna().all()
    dense = table[table.requests.isna() & (table.backend != "jax")]
    assert set(zip(dense.memory_layout, dense.detail, strict=True)) == {("fused", "8 56 1"), ("strided", "96 16 2")}
