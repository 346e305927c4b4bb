"""Small programs of real models, for the tests of `record` and `apply`. Each returns the tensors that it computed."""

import torch
import transformers

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}


def _trained(model, loss):
    loss.backward()
    return [loss.detach(), *(one.grad for one in model.parameters() if one.grad is not None)]


def vit():
    """3 layers, on 17 tokens."""
    torch.manual_seed(0)
    model = transformers.ViTModel(transformers.ViTConfig(**SIZES, num_hidden_layers=3, image_size=16, patch_size=4))
    with torch.inference_mode():
        return [model.eval()(torch.randn(2, 3, 16, 16)).last_hidden_state]


def whisper():
    """2 encoder layers on 12 frames, and 3 decoder layers on 5 tokens, in training."""
    torch.manual_seed(0)
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in _WHISPER_SIDE.items()}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1)
    config = transformers.WhisperConfig(
        **sides | tokens, vocab_size=32, d_model=32, encoder_layers=2, decoder_layers=3, max_source_positions=12
    )
    model = transformers.WhisperForConditionalGeneration(config)
    return _trained(model, model(torch.randn(2, 80, 24), labels=torch.randint(2, 32, (2, 5))).loss)


_WHISPER_SIDE = {"attention_heads": 2, "ffn_dim": 32}


def gpt2():
    """2 layers, on 8 tokens, in training. The last tensor shows the state of the random generator."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=32, n_positions=8, n_embd=32, n_layer=2, n_head=2, attn_pdrop=0.1, bos_token_id=1, eos_token_id=1
    )
    model, tokens = transformers.GPT2LMHeadModel(config).train(), torch.randint(32, (2, 8))
    return [*_trained(model, model(tokens, labels=tokens, use_cache=False).loss), torch.rand(4)]


def generate(prompts=(6, 4), kv_heads=2):
    """2 layers, on prompts that are padded on the left to 6 tokens. It makes 20 more."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=kv_heads, num_hidden_layers=2, vocab_size=32)
    mask = torch.tensor([[0] * (6 - length) + [1] * length for length in prompts])
    lengths = {"min_new_tokens": 20, "max_new_tokens": 20}
    out = (
        transformers.LlamaForCausalLM(config)
        .eval()
        .generate(
            torch.randint(3, 32, mask.shape),
            attention_mask=mask,
            pad_token_id=0,
            **lengths,
            output_logits=True,
            return_dict_in_generate=True,
        )
    )
    return [out.sequences, *out.logits]


def generate_with_gqa():
    return generate(kv_heads=1)


def generate_from_one_prompt():
    return generate(prompts=(4,), kv_heads=1)


GENERATING = (generate, generate_with_gqa, generate_from_one_prompt)
