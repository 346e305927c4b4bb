"""Linear attention through the plugin protocol: the built-in backends, the templates, and conventions."""

import types

import pytest
import torch

import attnbench
from attnbench.errors import PluginError
from attnbench.operators.linear.definition import attention
from attnbench.plan.plan import make_plan
from attnbench.plan.request import Request
from attnbench.plan.scenario import Scenario
from attnbench.plan.workload import Workload
from attnbench.runtime.devices import find_device
from in_process import fault_of
from linear_kernels import linear_case
from support import ROOT

HARD = {"qk_heads": 2, "value_dim": 8, "state": True, "phase": "fwdbwd"}
IN_PLACE = """
    import numpy as np
    FRAMEWORK, LAYOUT, OPERATORS, CONVENTIONS = "numpy", "BSHD", ("simple-gla",), ("state_vk", "gate_decay")
    def run(q, k, v, g, state):
        state *= (g if GATED else 1 + 0 * g)[:, 0, :, None, None]
        state += v[:, 0, :, :, None] * k[:, 0, :, None]
        return (state * q[:, 0, :, None]).sum(-1)[:, None] * np.float32(q.shape[-1] ** -0.5), state
"""


@pytest.mark.parametrize(
    ("backend", "operator", "values"),
    [
        ("torch-linear", "gdn", {"requests": "q70_2q1", "memory_layout": "fused", "dtype": "bfloat16", **HARD}),
        ("torch-linear", "kda", {"memory_layout": "sliced", "scale": 0.3, "min_gate": -60.0, **HARD}),
        ("torch-linear", "simple-gla", {"memory_layout": "bshd", "phase": "bwd"}),
        ("jax-linear", "kda", {"seq": 20, **HARD, "phase": "fwd"}),
        ("jax-linear", "simple-gla", {"requests": "q70_2q1", "dtype": "float16"}),
        ("transformers-fallback", "gdn", {"requests": "q9_2q1", **HARD}),
        ("transformers-fallback", "kda", {"requests": "q9_2q1", "state": True, "memory_layout": "bhsd"}),
        (ROOT / "harness/attnbench/ui/templates/torch_linear.py", "gdn", {"seq": 5, **HARD}),
        (ROOT / "harness/attnbench/ui/templates/jax_linear.py", "gdn", {"seq": 5, **HARD}),
    ],
)
def test_a_backend_is_right(backend, operator, values):
    assert fault_of(backend, linear_case(operator, **values)) is None


def plugin_with(conventions, declared):
    def run(q, k, v, g, beta, state):
        g = g.log() if "gate_decay" in conventions else g
        g = -torch.nn.functional.softplus(g) if "gate_softplus" in conventions else g
        beta = beta.sigmoid() if "beta_logit" in conventions else beta
        turned = (lambda x: x.mT) if "state_vk" in conventions else lambda x: x
        assert state.is_contiguous()
        out, state = attention(q, k, v, g[..., None], beta[..., None], turned(state), q.shape[-1] ** -0.5)
        return out, turned(state)

    module = types.ModuleType("plugin")
    vars(module).update(FRAMEWORK="torch", LAYOUT="BHSD", OPERATORS="gdn", FEATURES="value_dim")
    module.prepare = lambda case: attnbench.Kernel(run, conventions=declared)
    return module


@pytest.mark.parametrize("conventions", [("state_vk", "gate_decay"), ("gate_softplus", "beta_logit")])
def test_a_plugin_gets_its_own_conventions_and_its_gradients_are_converted_back(conventions):
    case = linear_case(seq=5, **HARD | {"value_dim": 16})
    assert fault_of(plugin_with(conventions, conventions), case) is None
    for one in conventions:
        assert fault_of(plugin_with(conventions, (one,)), case)
    assert fault_of(plugin_with(conventions, conventions), linear_case(seq=5, **HARD)) is None


@pytest.mark.parametrize(
    ("declared", "message"), [(("vk",), "choose from state_vk"), (("gate_decay", "gate_softplus"), "keep one")]
)
def test_unknown_or_clashing_conventions_are_refused(declared, message):
    with pytest.raises(PluginError, match=message):
        fault_of(plugin_with((), declared), linear_case(seq=2, state=True))


def test_each_backend_meets_only_its_own_operators():
    def pairs(operators, *backends):
        workload = Workload.of_grids("mixed", [{"operator": operators}], "float32")
        plan = make_plan(Scenario("mixed"), workload, Request(backends=backends), find_device("cpu"))
        return {(job.case.operator, job.backend.name) for job in plan.jobs}

    assert pairs(["softmax", "kda"], "jax-naive", "jax-linear") == {("softmax", "jax-naive"), ("kda", "jax-linear")}
    assert {name for _, name in pairs(["simple-gla"], "*")} == {"fla", "jax-linear", "torch-linear"}
    assert not {name for _, name in pairs(["softmax"], "*")} & {"jax-linear", "torch-linear", "transformers-fallback"}
    assert ("gdn", "jax-naive") in pairs(["gdn"], "jax-naive", "jax-linear")  # its row says that it is unsupported


def test_a_state_may_be_updated_in_place_and_no_other_input(box):
    spoiling = IN_PLACE.replace("        return", "        g *= 2\n        return")
    sources = {"right": (1, IN_PLACE), "ungated": (0, IN_PLACE), "spoiling": (1, spoiling)}
    plugins = [word for name, (gated, text) in sources.items() for word in box.plugin(name, text, f"GATED = {gated}")]
    rows = box.compare(*plugins, "--operator=simple-gla", "--seq=1", "--state=true", "--batch=2", "--head-dim=16").rows
    assert rows.status.to_dict() == {"right": "ok", "ungated": "wrong", "spoiling": "wrong"}, rows.reason.to_list()
    assert rows.queued_ms["right"] > 0
    assert rows.reason["ungated"].startswith("the gate is ignored")
    assert rows.reason["spoiling"].startswith("it changes its inputs (g)")


def test_new_writes_a_plugin_for_the_operator(box):
    assert box.run("new", "mine", "--operator", "kda").code == 0
    assert fault_of(box.folder / "mine.py", linear_case("kda", seq=5, **HARD)) is None
    assert "Remove --paged" in box.run("new", "other", "--operator", "kda", "--paged").err
