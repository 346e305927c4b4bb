"""Linear attention's reference, limits and diagnoses, on kernels that run in this process."""

import inspect
import tracemalloc

import numpy as np
import pytest
import torch

from attnbench.errors import InputError
from attnbench.judge.check import verdict_on
from attnbench.operators.grid import checked_case
from attnbench.operators.linear.definition import attention
from attnbench.operators.linear.expectation import SampledHeads
from attnbench.operators.linear.recurrence import recur
from attnbench.problem.case import flattened, operator_of
from attnbench.reference.arrays import TorchArrays
from linear_kernels import ARRAYS, Kernel, checked, chunked, linear_case, outputs_of, recurrent

OPERATORS = ("gdn", "kda", "simple-gla")
RAGGED = {"requests": "q70_2q1_q33_q1", "state": True, "qk_heads": 2, "value_dim": 8}


def input_sets(case, arrays=ARRAYS, seed=0, **options):
    return operator_of(case).input_sets(arrays, case, seed, **options)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("arrays", "values"),
    [(ARRAYS, {"batch": 2, "min_gate": -60.0}), (TorchArrays("cpu"), RAGGED)],
    ids=["dense", "ragged"],
)
def test_the_reference_is_the_definition_with_its_gradients(operator, arrays, values):
    case = linear_case(operator, phase="fwdbwd", scale=0.3, **values)
    for input_set in input_sets(case, arrays)[::2]:
        expectation = input_set.expectation()
        inputs = {name: np.asarray(x) for name, x in expectation.inputs.items()}
        defined = outputs_of(attention, case, inputs, torch.float64)
        assert defined.keys() == expectation.values.keys()
        for name, want in defined.items():
            np.testing.assert_allclose(np.asarray(expectation.values[name]), want, atol=1e-11)


def test_the_reference_agrees_with_transformers():
    from transformers.models.kimi_linear.modeling_kimi_linear import chunk_kimi_delta_attention
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    for operator, function in (("gdn", torch_chunk_gated_delta_rule), ("kda", chunk_kimi_delta_attention)):
        expectation = input_sets(linear_case(operator, state=True))[0].expectation()
        given = {name: torch.tensor(x) for name, x in expectation.inputs.items()}
        tokens = [given[name].transpose(1, 2).squeeze(-1) for name in ("q", "k", "v", "g", "beta")]
        out, state = inspect.unwrap(function)(*tokens, initial_state=given["state"], output_final_state=True)
        np.testing.assert_allclose(out.transpose(1, 2), expectation.values["out"], atol=2e-5)
        np.testing.assert_allclose(state, expectation.values["final_state"], atol=2e-5)


def test_the_memory_of_the_reference_is_linear_in_the_length():
    def peak(seq):
        case = linear_case(seq=seq, heads=1, phase="fwdbwd")
        inputs = input_sets(case)[0].draw()
        tracemalloc.start()
        recur(ARRAYS, case, inputs)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(2048) < 4 * peak(512)


def test_the_inputs_keep_the_contract_and_span_short_and_long_memories():
    for operator, lowest in (("gdn", -30), ("kda", -5)):
        drawn = [one.draw() for one in input_sets(linear_case(operator, seq=200))]
        for inputs in drawn:
            np.testing.assert_allclose(np.linalg.norm([inputs["q"], inputs["k"]], axis=-1), 1, rtol=1e-5)
            assert (
                lowest <= inputs["g"].min() <= inputs["g"].max() <= 0 < inputs["beta"].min() <= inputs["beta"].max() < 1
            )
        rates = -drawn[0]["g"].mean((0, 2, 3))
        assert rates[-1] < 1e-3
        assert rates[0] > 1


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({}, {"seq": 130, "heads": 2, "qk_heads": 1, "head_dim": 32}),
        ({"size": 16, "scales_first": True}, RAGGED),
        ({"normalises": True, "low_gates": True}, {"seq": 1, "batch": 50, "state": True}),
        ({"size": 128, "dtype": torch.float16}, {"seq": 130, "heads": 1, "dtype": "float16"}),
    ],
)
def test_right_chunked_kernels_in_16_bits_pass_with_room_to_spare(operator, options, values):
    check, error = checked(chunked(**options), linear_case(operator, **{"dtype": "bfloat16"} | values, phase="fwdbwd"))
    assert error is None
    assert max(verdict.error / verdict.error_limit for verdict in check.verdicts) < 0.6
    assert max(map(check.first.limit, check.first.outputs)) < 0.06


@pytest.mark.parametrize(
    ("operator", "bug", "cause"),
    [
        ("simple-gla", "no gate", "the gate is ignored"),
        ("gdn", "first head's gate", "all heads use the first one's gate"),
        ("gdn", "no exp", "g is taken for the decay"),
        ("gdn", "exp twice", "the gate is exponentiated twice"),
        ("kda", "exp2", "the decay is 2 ** g"),
        ("kda", "mean gate", "the gates of a head's channels are averaged"),
        ("kda", "late gate", "the gate is applied after the update"),
        ("gdn", "stale delta", "the update reads the state before the gate"),
        ("gdn", "no beta", "beta is ignored"),
        ("gdn", "raw gate", "g is taken for a raw gate"),
        ("gdn", "raw beta", "beta is taken for a logit"),
        ("gdn", "no state", "the given state is ignored"),
        ("gdn", "transposed", "the state is transposed"),
        ("gdn", "old state", "the given state is returned"),
        ("simple-gla", "chunk edge", "the state is lost at the edge of each chunk of 32"),
        ("gdn", "no scale", "the scale is left out"),
        ("gdn", "round robin", "heads are mapped round-robin"),
    ],
)
@pytest.mark.parametrize("lengths", [{"requests": "q40_q3"}, {"batch": 1, "seq": 640}], ids=["ragged", "long"])
def test_a_usual_mistake_is_named(operator, bug, cause, lengths):
    case = linear_case(operator, **lengths, qk_heads=2, state=True, dtype="bfloat16")
    assert checked(recurrent(bug), case)[1].cause.startswith(cause)


@pytest.mark.parametrize(
    ("bug", "output"), [("lost token", "out"), ("gradient stops at chunks", "dk"), ("lost dg", "dg")]
)
def test_another_fault_is_found_and_given_no_cause(bug, output):
    _, error = checked(recurrent(bug), linear_case(dtype="bfloat16", phase="fwdbwd", state=True))
    assert error.cause is None
    assert str(error).startswith(f"{output} is ")


@pytest.mark.parametrize("name", ["out", "final_state", "dv"])
def test_a_small_factor_on_all_rows_is_found_in_bfloat16(name):
    case = linear_case(dtype="bfloat16", phase="fwdbwd", state=True)
    _, error = checked(chunked(), case, spoil=lambda found: found | {name: found[name] * 1.03})
    assert error.cause == f"{name} is 1.03 times the right value"


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_decoding_step_that_ignores_slow_gates_fails(operator):
    case = linear_case(operator, batch=2, seq=1, state=True, dtype="bfloat16")
    assert "a state that only decays" in str(checked(recurrent("slow gates are 1"), case)[1])
    assert checked(chunked(normalises=True, low_gates=True), case)[1] is None


def test_gates_near_zero_do_not_make_another_fault_look_like_an_ignored_gate():
    case = linear_case(batch=4, qk_heads=2, seq=1, head_dim=32, state=True, dtype="bfloat16")
    assert checked(recurrent("first sequence's gate"), case)[1].cause is None


def test_a_clamped_gate_is_not_taken_for_another_base():
    case = linear_case("kda", batch=2, seq=8, head_dim=32, dtype="bfloat16")
    assert checked(recurrent("clamped gate"), case)[1].cause is None


def test_a_state_that_leaks_between_requests_is_named():
    case, right = linear_case(requests="q20_q9", dtype="bfloat16"), input_sets(linear_case(seq=29))[0]
    expectation = input_sets(case)[0].expectation()
    leaked = outputs_of(attention, right.expectation().case, expectation.inputs)
    assert not verdict_on(expectation, leaked).passes
    assert expectation.diagnose(leaked).cause == "the state leaks from each request into the next"


def test_gradients_that_are_averaged_over_a_group_are_named():
    case = linear_case(seq=9, qk_heads=2, phase="fwdbwd")
    _, error = checked(attention, case, spoil=lambda found: found | {x: found[x] / 2 for x in ("dq", "dk")})
    assert error.cause == "in dq and dk, a group's heads are averaged, not summed"


def test_a_kernel_that_divides_by_the_decay_fails_on_steep_gates():
    def factorised(q, k, v, g, beta, state, scale):
        decay = g.cumsum(2).exp()
        return scale * (q * decay @ (k / decay).mT).tril() @ v, state

    _, error = checked(factorised, linear_case("simple-gla", heads=1, seq=32))
    assert "out is NaN" in str(error)
    assert str(error).endswith("on runs of steep gates")


def test_a_memory_that_is_cut_short_fails_where_the_gates_forget_nothing():
    def windowed(q, k, v, g, beta, state, scale):
        sums = g.cumsum(2)
        return scale * (q @ k.mT * (sums - sums.mT).clamp(max=0).exp()).tril().triu(-256) @ v, state

    _, error = checked(windowed, linear_case("simple-gla", heads=1, seq=300, dtype="bfloat16"))
    assert str(error).endswith("on gates that forget almost nothing")


@pytest.mark.parametrize("values", [{"batch": 3, "seq": 5}, {"requests": "q5_q2"}])
def test_a_sample_of_heads_passes_a_right_kernel_and_its_seed_reaches_every_head(values):
    case = linear_case(qk_heads=2, state=True, phase="fwdbwd", **values)
    caught = []
    for seed in range(6):
        expectation = input_sets(case, seed=seed, most_work=1)[0].expectation()
        assert isinstance(expectation, SampledHeads)
        outputs = Kernel(attention, flattened(case)).call(expectation.inputs)
        assert verdict_on(expectation, outputs).passes
        outputs["final_state"][-1, -1] *= 2
        caught.append(not verdict_on(expectation, outputs).passes)
        outputs["out"][0, 0, 0, 0] = np.nan
        assert not verdict_on(expectation, outputs).passes
    assert set(caught) == {True, False}


def test_decoding_moves_the_state_twice_and_training_is_three_forward_passes():
    shape = {"batch": 128, "seq": 1, "heads": 32, "qk_heads": 16, "head_dim": 128, "dtype": "bfloat16", "state": True}
    decoding, training = linear_case(**shape), linear_case(**shape, phase="fwdbwd")
    flops, moved = operator_of(decoding).work(decoding)
    assert flops == 128 * 32 * 6 * 128 * 128 == operator_of(training).work(training).flops / 3
    assert moved == 128 * (2 * 32 * 128 * 128 * 4 + 2 * (16 + 32) * 128 * 2 + 2 * 32 * 4)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mask": "causal"}, "Remove --mask"),
        ({"page_size": 16}, "Remove --page-size"),
        ({"dtype": "fp8"}, "has no FP8"),
        ({"qk_heads": 3}, "multiple of qk_heads"),
        ({"requests": "4q1s100"}, "Add --state true"),
        ({"operator": "softmax", "state": True}, "Remove --state"),
    ],
)
def test_what_the_operator_lacks_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        checked_case({"operator": "gdn", "dtype": "float32"} | values)
