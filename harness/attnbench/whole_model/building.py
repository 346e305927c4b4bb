"""Making a transformers model. Code that comes with a model on the hub is never run."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from attnbench.errors import InputError
from attnbench.whole_model.hub_kernels import forbid_hub_kernels

NO_INTERFACE = "this model's attention does not go through transformers' AttentionInterface."
_LAYER_ACTIVATIONS = 40  # elements that a layer keeps for the backward pass, for each one of its input
_LOGIT_BYTES = 12  # the loss holds them in float32, with their softmax and its gradient


def with_weights(name: str, dtype: str, device: str) -> Any:
    forbid_hub_kernels()
    with _as_input_error():
        options = {"dtype": dtype, "attn_implementation": "eager", "trust_remote_code": False}
        model = transformers.AutoModel.from_pretrained(name, use_kernels=False, **options)
    if model.main_input_name != "input_ids":
        raise InputError("it does not take text. Run it yourself, under `with attnbench.capture(DIR):`.")
    return model.to(device).eval()


def token_ids(name: str, text: str) -> Any:
    with _as_input_error():
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        return tokenizer(text, return_tensors="pt", verbose=False).input_ids


def language_model(config: Any, weights: str | None, dtype: str, device: str, seed: int) -> Any:
    """Builds the model in `eval` mode, even for training, so that there is no dropout."""
    torch.manual_seed(seed)
    with _as_input_error():
        options = {"dtype": getattr(torch, dtype), "attn_implementation": "eager", "trust_remote_code": False}
        if weights:
            options |= {"use_kernels": False}  # otherwise the hub's kernels replace other layers, such as the norms
            return (
                transformers.AutoModelForCausalLM.from_pretrained(weights, config=config, **options).to(device).eval()
            )
        with torch.device(device):
            return transformers.AutoModelForCausalLM.from_config(config, **options).eval()


def config_of(values: dict[str, Any]) -> Any:
    """Returns the config of the language model, which in a multimodal model is only one part."""
    if (kind := values.get("model_type")) not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no model_type {kind!r}. Upgrade it, or use --model."
        )
    with _as_input_error():
        config = transformers.AutoConfig.for_model(**values)
    if config.is_encoder_decoder or type(config.get_text_config()) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError("it is not a decoder-only language model. `attnbench compare --model` times its attention.")
    return config.get_text_config()


def with_layers(config: Any, layers: int) -> Any:
    cut = copy.deepcopy(config)
    for name, value in vars(config).items():
        if isinstance(value, list) and len(value) == config.num_hidden_layers and "layer" in name:
            setattr(cut, name, value[:layers])
    cut.num_hidden_layers = layers
    return cut


def layers_that_fit(config: Any, dtype: str, tokens: int, trains: bool, room: float) -> int:
    """Returns how many layers fit in memory, by a rough count of weights, gradients and activations."""
    model, size = language_model(config, None, dtype, "meta", 0), getattr(torch, dtype).itemsize
    vocabulary = sum(x.numel() for x in {model.get_input_embeddings().weight, model.get_output_embeddings().weight})
    layer = (sum(x.numel() for x in model.parameters()) - vocabulary) / config.num_hidden_layers
    activations = tokens * config.hidden_size * (_LAYER_ACTIVATIONS if trains else 4)  # or the cache, and its copy
    fixed = vocabulary * size * (1 + trains) + trains * tokens * config.vocab_size * _LOGIT_BYTES
    return min(config.num_hidden_layers, max(1, int((room - fixed) // ((layer * (1 + trains) + activations) * size))))


@contextlib.contextmanager
def _as_input_error() -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # its checks of a config raise every kind
        raise InputError(f"transformers cannot load it: {' '.join(str(error).split())[:400]}") from None
