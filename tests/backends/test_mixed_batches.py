"""A mixed batch that the kit splits must give what the whole batch would, by the harness's own check."""

import pytest

import attnbench
from attnbench import kit
from attnbench.plan.builtin import builtin_backends
from attnbench.runtime.worker.plugin import Plugin
from in_process import case_of, fault_of, plugin_of

SHUFFLED = "q1s9_q20s24_2q1s12_q3s9_q18_q1s8"


def split(backend, wrap=lambda case, run: run, **arguments):
    """Returns the built-in backend with the decorator, and a list that collects the cases of its parts."""
    module, parts = Plugin(builtin_backends()[backend])._module, []

    @kit.split_mixed_batch(module.LAYOUT, **arguments)
    def prepare(case):
        parts.append(case)
        return wrap(case, module.prepare(case))

    plugin = plugin_of(prepare, module.FRAMEWORK)
    plugin.LAYOUT = module.LAYOUT
    return plugin, parts


@pytest.mark.parametrize(
    "values",
    [
        {"lse": True, "sinks": True, "mask": "window:5"},
        {"latent": True, "value_dim": 8, "kv_dtype": "fp8", "dtype": "bfloat16"},
        {"page_size": 4, "shared_prefix": 4, "lse": True},
    ],
)
def test_requests_in_any_order_are_parted_by_kind(values):
    plugin, parts = split("torch-naive")
    assert fault_of(plugin, case_of(requests=SHUFFLED, **values)) is None
    assert [part.kv_lens for part in parts] == [(9, 12, 12, 8), (24, 18), (9,)]
    assert [(part.batch, part.seq, part.kv_seq) for part in parts] == [(4, 1, 12), (2, 20, 24), (1, 3, 9)]


@pytest.mark.parametrize("backend", ["torch-naive", "jax-naive"])
def test_each_part_has_its_own_plan_and_its_own_format_of_the_cache(backend):
    def with_a_format(case, run):
        sign, planned = -1 if case.seq == 1 else 2, []
        return attnbench.Kernel(
            lambda q, k, v: planned[0](q, k / sign, v),
            store=lambda k, v: (k * sign, v),
            plan=lambda: planned.append(run),
        )

    plugin, parts = split(backend, with_a_format, by=lambda case, queries: queries)
    assert fault_of(plugin, case_of(requests="q1s9_q5s6_q1s9", page_size=4, lse=True)) is None
    assert {part.q_lens for part in parts} == {(1, 1), (5,)}


@pytest.mark.parametrize("values", [{"phase": "fwdbwd"}, {"dropout": 0.5}, {"top_k": 2}, {"requests": "q20_q30"}])
def test_what_an_engine_would_not_split_stays_whole(values):
    case = case_of(**{"requests": SHUFFLED} | values)
    assert kit.split_mixed_batch("BSHD")(lambda whole: whole)(case) is case
