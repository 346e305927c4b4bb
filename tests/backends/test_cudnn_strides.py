"""The strides and offsets that the cudnn backend describes must address the tensors that it passes."""

import sys
from unittest import mock

import pytest
import torch

from attnbench.errors import Unsupported
from attnbench.plan.builtin import builtin_backends
from attnbench.runtime.worker.plugin import Plugin
from support import make_case


class Node:
    """Stands in for a tensor of cuDNN's graph, which needs a GPU."""

    def __init__(self, like=None):
        self.settings = {}

    def __getattr__(self, setter):
        return lambda value: self.settings.update({setter.removeprefix("set_"): value}) or self


class OnTheCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **{name: "cpu" if name == "device" else x for name, x in (kwargs or {}).items()})


@pytest.fixture
def call(monkeypatch, on_torch):
    """Yields a function that calls the backend, and returns q's description and all that the call binds."""

    def new_graph(**_):
        graph = mock.Mock(tensor_like=Node, get_workspace_size=lambda: 0)
        graph.sdpa.return_value = [Node()]
        graph.execute = lambda bound, *_, **__: executed.append((graph.sdpa.call_args.kwargs["q"], bound))
        return graph

    def call(case, qkv):
        with OnTheCpu():
            plugin.kernel(case, {}).run(dict(zip("qkv", qkv, strict=True)))
        return executed.pop()

    executed = []
    monkeypatch.setenv("CUDNN_FRONTEND_CUDART_LIB_NAME", "none")
    monkeypatch.setitem(sys.modules, "cudnn", mock.Mock(pygraph=new_graph))
    monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock())
    monkeypatch.setattr("attnbench.runtime.worker.plugin.device", lambda: "cuda")
    plugin = Plugin(builtin_backends()["cudnn"])
    yield call
    del sys.modules["_cudnn_graph"]


def layouts():
    """Returns q, k and v in BSHD, by how they lie in memory."""
    fused = torch.randn(2, 8, 3, 2, 8, dtype=torch.bfloat16).unbind(2)
    return {
        "contiguous": [x.contiguous() for x in fused],
        "fused": fused,
        "bhsd": [x.transpose(1, 2).contiguous().transpose(1, 2) for x in fused],
    }


def test_one_case_is_described_anew_when_its_strides_change(call):
    for qkv in layouts().values():
        node, bound = call(make_case(batch=2, dtype="bfloat16"), qkv)
        assert bound[node].as_strided(node.settings["dim"], node.settings["stride"]).equal(qkv[0].transpose(1, 2))


def test_a_ragged_batch_is_copied_only_if_offsets_cannot_describe_it(call):
    for layout, qkv in layouts().items():
        node, bound = call(make_case(batch=2, dtype="bfloat16", mask="documents:4"), qkv)
        (_, *size), (_, *stride), q = node.settings["dim"], node.settings["stride"], bound[node]
        starts = bound[node.settings["ragged_offset"]].flatten().tolist()[:-1]
        documents = torch.stack([q.as_strided(size, stride, q.storage_offset() + start) for start in starts])
        assert documents.equal(qkv[0].reshape(4, 4, 2, 8).transpose(1, 2))
        assert (q.data_ptr() != qkv[0].data_ptr()) == (layout == "bhsd")


def test_a_strided_last_axis_is_the_librarys_limit(call):
    with pytest.raises(Unsupported, match="library limit: it needs a contiguous last axis"):
        call(make_case(dtype="bfloat16", memory_layout="strided"), [])
