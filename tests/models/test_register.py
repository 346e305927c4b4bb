"""`attnbench.register`, on real transformers models."""

import textwrap

import pytest
import torch
import transformers
from tiny_models import DEEPSEEK_SPARSE, GEMMA, GPT_OSS, LLAMA
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attnbench
from attnbench.integrations.transformers_calls import TransformersCalls

IDS = torch.randint(3, 64, (2, 12), generator=torch.Generator().manual_seed(0))
LEFT_PADDED = (torch.arange(12) >= torch.tensor([[0], [3]])).long()


@pytest.fixture(autouse=True)
def _leaves_no_framework_active(monkeypatch):
    monkeypatch.setattr("attnbench.runtime.authoring.context.framework", None)


def model_of(values, backend=None):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**values)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    if backend:
        model.set_attn_implementation(attnbench.register(backend, device="cpu"))
    return model


def attention_of(backend):
    """The registered function, for calls that no small model makes."""
    attention = transformers.AttentionInterface()[attnbench.register(backend, device="cpu")]
    return lambda q, k, v, mask=None, **keywords: attention(torch.nn.Module(), q, k, v, mask, **keywords)[0]


def spoilt(change=lambda case, inputs: inputs):
    """A plugin that is right, apart from what `change` does to its inputs."""

    def prepare(case):
        hiding = torch.where(attnbench.dense_mask(case), 0, -torch.inf).to(getattr(torch, case.dtype))

        def run(q, k, v, bias=0):
            q, k, v, bias = change(case, {"q": q, "k": k, "v": v, "bias": bias}).values()
            return sdpa(q, k, v, hiding + bias, enable_gqa=True)

        return run

    return attnbench.Function(prepare, features=["bias", "bias_gradient"])


@pytest.mark.parametrize("values", [GEMMA, GPT_OSS], ids=["softcap", "sinks"])
def test_a_right_backend_gives_the_logits_gradients_and_tokens_of_eager_on_a_padded_batch(values):
    def results(model):
        logits = model(IDS, attention_mask=LEFT_PADDED).logits[:, 3:]
        logits.square().mean().backward()
        tokens = model.generate(IDS, attention_mask=LEFT_PADDED, max_new_tokens=3, do_sample=False)
        return logits, [weight.grad for weight in model.parameters()], tokens, torch.rand(1)

    expected = results(model_of(values))
    torch.testing.assert_close(results(model_of(values, "torch-naive")), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model_type", ["bloom", "git"])
def test_a_model_that_computes_its_own_attention_is_refused(model_type):
    config = transformers.AutoConfig.for_model(model_type, hidden_size=32, num_attention_heads=2, num_hidden_layers=1)
    with pytest.raises(attnbench.Unsupported, match="computes its own attention"):
        transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attnbench.register("torch-sdpa"))


def test_a_model_that_is_made_for_eager_masks_keeps_its_causal_mask():
    """Its attention modules say that they are not causal."""
    sizes = {"d_model": 32, "decoder_ffn_dim": 32, "decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.3}
    values = {
        "model_type": "bigbird_pegasus",
        "vocab_size": 64,
        "encoder_layers": 1,
    } | sizes
    with torch.no_grad():
        found, expected = (model_of(values, backend)(IDS).logits for backend in ("torch-naive", None))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_padding_gives_zeros_as_in_sdpa_where_the_mask_becomes_a_bias():
    q, mask = torch.randn(1, 2, 6, 8), torch.ones(1, 1, 6, 6, dtype=torch.bool).tril().triu(-1) & (torch.arange(6) > 1)
    torch.testing.assert_close(attention_of("torch-naive")(q, q, q, mask).transpose(1, 2), sdpa(q, q, q, mask))


def test_attention_weights_are_refused_and_not_silently_left_out():
    with pytest.raises(attnbench.Unsupported, match="no attention weights"):
        model_of(LLAMA, "torch-sdpa")(IDS, output_attentions=True)


def test_a_subclass_without_a_source_file_is_served():
    mine = type("Mine", (transformers.LlamaForCausalLM,), {"__module__": "notebook"})
    name = attnbench.register(lambda q, k, v: 0 * q, device="cpu")
    model = mine._from_config(transformers.AutoConfig.for_model(**LLAMA), attn_implementation=name)
    with torch.no_grad(), pytest.raises(attnbench.WrongResult):
        model(IDS)


def test_the_check_does_not_disturb_checkpointing_under_autocast():
    def gradients(model):
        model.train().gradient_checkpointing_enable({"use_reentrant": False})
        with torch.autocast("cpu"):
            loss = model(IDS, labels=IDS, use_cache=False).loss
        loss.backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    expected = gradients(model_of(LLAMA))
    assert (gradients(model_of(LLAMA, spoilt())) - expected).norm() < 0.1 * expected.norm()


def test_a_plugin_that_drops_the_mask_raises_every_time():
    model = model_of(LLAMA, lambda q, k, v: sdpa(q, k, v, enable_gqa=True))
    for _ in range(2):
        with pytest.raises(attnbench.WrongResult, match="mask"):
            model(IDS)


@pytest.mark.parametrize(
    ("is_faulty", "name", "step"),
    [
        (lambda case: case.seq == 1, "v", lambda model: model.generate(IDS, max_new_tokens=2)),
        (lambda case: case.kv_seq > 16, "v", lambda model: model.generate(IDS, min_new_tokens=7, max_new_tokens=7)),
        (lambda case: case.seq % 8, "v", lambda model: model(IDS.repeat(1, 2)[:, :15])),
        (lambda case: case.mask.kind == "left-padding", "v", lambda model: model(IDS, attention_mask=LEFT_PADDED)),
    ],
    ids=["decoding", "longer", "part of a tile", "padding"],
)
@torch.inference_mode()
def test_a_fault_is_caught_in_a_later_kind_of_call(is_faulty, name, step):
    model = model_of(LLAMA, spoilt(lambda case, x: x | {name: x[name] * 0} if is_faulty(case) else x))
    model(IDS.repeat(1, 2)[:, :16])
    with pytest.raises(attnbench.WrongResult):
        step(model)


def test_a_long_generation_is_judged_a_few_times_only():
    lengths = []
    attention = attention_of(spoilt(lambda case, inputs: lengths.append(case.kv_seq) or inputs))
    q, k, v = torch.randn(3, 1, 1, 256, 8)
    for length in range(17, 257):
        attention(q[:, :, :1], k[:, :, :length], v[:, :, :length])
    assert sum(lengths.count(length) > 1 for length in set(lengths)) <= 10


def test_values_that_hide_a_fault_do_not_let_it_pass():
    zeros = torch.zeros(1, 2, 8, 8)
    with pytest.raises(attnbench.WrongResult, match="random inputs"):
        attention_of(lambda q, k, v: sdpa(q, k, v))(zeros, zeros, zeros)


@pytest.mark.parametrize("scores", [1 << 22, 1 << 12, 1 << 9], ids=["whole", "some heads", "some rows"])
@pytest.mark.parametrize("name", [None, "q", "k", "v", "bias"])
def test_each_gradient_is_judged_in_a_whole_call_and_in_a_sample(name, scores, monkeypatch):
    monkeypatch.setattr("attnbench.integrations.judging._SAMPLED_SCORES", {"cpu": scores})
    attention = attention_of(spoilt(lambda _, x: x | {name: (x[name] + x[name].detach()) / 2} if name else x))
    q, k, v = torch.randn(3, 2, 3, 32, 8, requires_grad=True)
    bias = torch.zeros(1, 3, 32, 32, requires_grad=True)
    if name:
        with pytest.raises(attnbench.WrongResult, match=f"^d{name} "):
            attention(q, k, v, bias)
    else:
        found, expected = attention(q, k, v, bias).transpose(1, 2), sdpa(q, k, v, bias)
        torch.testing.assert_close(*(torch.autograd.grad(out.sum(), (q, bias)) for out in (found, expected)))


def test_a_right_kernel_passes_on_a_sample_of_a_long_trained_call_in_bfloat16(monkeypatch):
    monkeypatch.setattr("attnbench.integrations.judging._SAMPLED_SCORES", {"cpu": 1 << 20})
    q = torch.randn(1, 1, 4096, 16, dtype=torch.bfloat16, requires_grad=True)
    assert attention_of(lambda q, k, v: sdpa(q, k, v, is_causal=True))(q, q, q).requires_grad


def test_a_plugins_own_backward_function_is_used_and_judged():
    def with_backward(factor):
        def backward(q, k, v, out, dout):
            with torch.enable_grad():
                leaves = [x.detach().requires_grad_() for x in (q, k, v)]
                return torch.autograd.grad(sdpa(*leaves), leaves, dout * factor)

        return attention_of(lambda case: (lambda q, k, v: sdpa(q, k, v).detach(), backward))

    q = torch.randn(1, 2, 8, 8, requires_grad=True)
    outs = with_backward(1)(q, q, q, is_causal=False), sdpa(q, q, q)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), q) for out in outs))
    with pytest.raises(attnbench.WrongResult):
        with_backward(2)(q, q, q, is_causal=False)


def test_a_model_trains_with_dropout_and_the_check_leaves_its_random_numbers_alone():
    def loss(model):
        torch.manual_seed(1)
        return model.train()(IDS, labels=IDS).loss

    values = LLAMA | {"attention_dropout": 0.5}
    torch.testing.assert_close(loss(model_of(values, "torch-naive")), loss(model_of(values)))


@pytest.mark.parametrize("model_type", ["deepseek_v32", "glm_moe_dsa"])
def test_a_model_with_selected_keys_gives_the_logits_and_gradients_of_eager(model_type):
    values = DEEPSEEK_SPARSE | {"model_type": model_type}

    def results(model):
        logits = model(IDS, attention_mask=LEFT_PADDED).logits[:, 3:]
        logits.square().mean().backward()
        return logits, model.get_input_embeddings().weight.grad

    torch.testing.assert_close(results(model_of(values, "torch-sdpa")), results(model_of(values)))


def test_a_mask_that_only_repeats_the_selected_keys_becomes_no_bias():
    q, indices = torch.randn(1, 2, 3, 8), torch.tensor([[[0, -1], [1, 0], [0, 2]]])
    mask = torch.tensor([[[[0, -1e30, -1e30], [0, 0, -1e30], [0, -1e30, 0]]]])
    case = TransformersCalls().describe(None, q, q, q, mask, indices=indices).case
    assert (str(case.mask), case.top_k, case.bias) == ("causal", 2, None)
    mask[..., 2, 0] = -1
    assert TransformersCalls().describe(None, q, q, q, mask, indices=indices).case.bias


@pytest.mark.parametrize(
    "keywords",
    [{"novel": 0}, {"sliding_window": 3}, {"cu_seq_lens_q": torch.tensor([0, 3, 8])}, {"dropout": 0.1}],
    ids=lambda keywords: next(iter(keywords)),
)
def test_a_keyword_that_could_change_the_result_is_refused_by_name(keywords):
    q, attention = torch.randn(1, 2, 8, 8), attention_of(spoilt())
    attention(q, q, q, novel=None, use_cache=True, position_ids=torch.arange(8), sliding_window=8)
    with pytest.raises(attnbench.Unsupported, match=next(iter(keywords))):
        attention(q, q, q, **keywords)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_a_mask_that_is_changed_in_place_is_read_again(mode):
    q, attention = torch.randn(1, 2, 8, 8), attention_of(spoilt())
    with mode():
        attention(q, q, q, mask := torch.ones(1, 1, 8, 8, dtype=torch.bool))
        mask.numpy()[..., 5:] = False  # which no version counter sees
        torch.testing.assert_close(attention(q, q, q, mask).transpose(1, 2), sdpa(q, q, q, mask))


def test_a_plugins_settings_apply_to_its_own_calls_alone(tmp_path):
    source = """
        import torch
        FRAMEWORK, LAYOUT = "torch", "BHSD"
        torch.manual_seed(1)
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = True

        def prepare(case):
            torch.backends.cuda.enable_flash_sdp(False)
            torch._dynamo.config.suppress_errors = True
            def run(q, k, v):
                assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.benchmark
                assert torch._dynamo.config.suppress_errors and not torch.backends.cuda.flash_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
                if case.seq == 9:
                    raise ValueError("on purpose")
                return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return run
    """

    def settings():
        cuda, config = torch.backends.cuda, torch._dynamo.config
        kernels = cuda.flash_sdp_enabled(), cuda.cudnn_sdp_enabled(), torch.backends.cudnn.benchmark
        precision = torch.get_float32_matmul_precision(), cuda.matmul.fp32_precision
        modes = torch.is_grad_enabled(), config.suppress_errors, config.recompile_limit
        return kernels, precision, modes, torch.get_rng_state().tolist()

    (tmp_path / "meddling.py").write_text(textwrap.dedent(source))
    q, before = torch.randn(1, 2, 9, 8, requires_grad=True), settings()
    attention = attention_of(tmp_path / "meddling.py")
    assert settings() == before
    for _ in range(2):
        assert attention(*[q[:, :, :8]] * 3).requires_grad
        assert settings() == before
    with pytest.raises(ValueError, match="on purpose"):
        attention(q, q, q)
    assert settings() == before


@pytest.mark.parametrize(
    ("backend", "options", "message"),
    [
        ("torch-sdpa", {"repeat": True}, "Did you mean 'repeat_kv'"),
        ("torch-sdpa", {"compile": "fast"}, "unknown value of compile"),
        (lambda case, block=1: None, {"blok": 2}, "Did you mean 'block'"),
        (sdpa, {"scale": 2}, "There are none"),
        ("jax-xla", {}, "not one torch backend"),
        (attnbench.Function(sdpa, framework="jax"), {}, "Choose a torch backend"),
        (attnbench.Function(sdpa, features=["speed"]), {}, "FEATURES has speed"),
        (["torch-sdpa"], {}, "is not a backend"),
    ],
)
def test_bad_input_is_refused_at_once(backend, options, message):
    with pytest.raises(ValueError, match=message):
        attnbench.register(backend, device="cpu", **options)


def test_the_check_and_the_model_give_a_kernel_the_same_strides_of_dout():
    """cuDNN's backward pass under SDPA is silently wrong once a shape has had other ones."""
    strides = set()

    def noting(q, k, v):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        out.register_hook(lambda dout: strides.add(dout.stride()))
        return out * 1

    model, ids = model_of(LLAMA), torch.randint(3, 64, (2, 12))
    model.set_attn_implementation(attnbench.register(noting))
    model(ids, labels=ids).loss.backward()
    assert len(strides) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["torch-sdpa", "torch-flex"])
def test_on_a_gpu_a_sampled_training_step_and_a_generation_pass(backend, device="cuda", seq=8192):
    model = model_of(LLAMA | {"head_dim": 64, "initializer_range": 0.02}).to(device, torch.bfloat16)
    ids, losses = torch.randint(3, 64, (2, seq), device=device), []
    for implementation in ("sdpa", attnbench.register(backend)):
        model.set_attn_implementation(implementation)
        losses.append(model(ids, labels=ids).loss)
        losses[-1].backward()
        model.generate(ids[:, :12], attention_mask=LEFT_PADDED.to(device), min_new_tokens=3, max_new_tokens=3)
    torch.testing.assert_close(*losses, atol=0.01, rtol=0)
