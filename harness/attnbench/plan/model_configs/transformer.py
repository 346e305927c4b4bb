"""A model of transformers: a decoder, an encoder, or both."""

from dataclasses import replace

from attnbench.errors import InputError
from attnbench.plan.model_configs.caveats import caveats_of
from attnbench.plan.model_configs.config import Config, ConfigValue
from attnbench.plan.model_configs.families import WITHOUT_ATTENTION, WITHOUT_SOFTMAX_ATTENTION
from attnbench.plan.model_configs.layers import layers_of
from attnbench.plan.model_configs.masks import is_causal
from attnbench.plan.model_configs.structure import Layer, Model, Stack

_LONGEST = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "max_sequence_length",
    "seq_length",
    "n_ctx",
    "model_max_length",
)


def transformer_of(config: Config) -> Model:
    if config.model_type in WITHOUT_ATTENTION:
        raise InputError(f"{config.model_type} has no attention, so there is nothing to compare. Give a transformer.")
    if config.model_type in WITHOUT_SOFTMAX_ATTENTION:
        raise InputError(
            f"{config.model_type} does not compute exact softmax attention, so no case describes it. "
            "To compare exact attention at its size, give the shape with case options."
        )
    if config.model_type == "bamba" and not config.values.get("attn_layer_indices"):
        raise InputError("attn_layer_indices names no layer, so this model has no attention. Give another config.")
    has_both = config.is_on("is_encoder_decoder") or config.whole.get("is_encoder_decoder")
    if has_both and "T5EncoderModel" not in str(config.whole.get("architectures")):
        return _encoder_decoder(config)
    caveats: list[str] = []
    stack = _stack(config, is_causal(config), caveats)
    return Model(config.model_type or "no model_type", config.is_known, stack, caveats + caveats_of(config))


def _encoder_decoder(config: Config) -> Model:
    if found := config.anywhere("num_queries"):
        raise InputError(
            f"it is a detector ({found.origin}), whose lengths follow from the image. Give the shape with case options."
        )
    caveats: list[str] = []
    first, second = _side(config, "encoder", "source"), _side(config, "decoder", "target")
    encoder = _stack(first, ConfigValue(False, "the whole source is visible"), caveats)
    decoder = _stack(second, ConfigValue(True, "a decoder"), caveats)
    if config.model_type == "whisper" or "patch_size" in first.values:
        encoder.tokens = encoder.longest  # every input is brought to this size
    own = {name: found for name, found in decoder.layers[0].properties.items() if not name.startswith("bias")}
    cross = Layer(
        "cross", own | {"mask": ConfigValue("none", "the whole source is visible")}, dropout=decoder.layers[0].dropout
    )
    cross.count = sum(layer.count for layer in decoder.layers)
    for name, stack in (("encoder", encoder), ("decoder", decoder)):
        stack.layers = [replace(layer, name=name) for layer in stack.layers]
    for side in (first, second):
        side.asked.update(("add_cross_attention", "cross_attention_hidden_size"))
    caveats += caveats_of(first) + caveats_of(second)
    is_known = first.is_known and second.is_known
    return Model(config.model_type or "no model_type", is_known, decoder, caveats, [cross], encoder)


def _side(config: Config, name: str, sequence: str) -> Config:
    """Each has a config of its own, or its own spelling of some keys."""
    if nested := config.table(name):
        dtype = config.anywhere("dtype", "torch_dtype")
        return nested.changed({"dtype": dtype}) if dtype else nested
    spellings = {"num_attention_heads": f"{name}_attention_heads", _LONGEST[0]: f"max_{sequence}_positions"}
    spellings["num_hidden_layers"] = f"{name}_layers" if config.find(f"{name}_layers") else f"num_{name}_layers"
    return config.changed({usual: found for usual, key in spellings.items() if (found := config.count(key))})


def _stack(config: Config, causal: ConfigValue, caveats: list[str]) -> Stack:
    return Stack(layers_of(config, causal, caveats), causal.value, _longest(config))


def _longest(config: Config) -> ConfigValue | None:
    image, patch = config.find("image_size"), config.find("patch_size")
    if image and patch and type(image.value) is type(patch.value) is int and 0 < patch.value <= image.value:
        registers, frames = config.find("num_register_tokens"), config.count("num_frames")
        extra = config.family.class_tokens + (registers.value if registers and type(registers.value) is int else 0)
        tubelet = config.count_or_zero("tubelet_size")
        slices = frames.value // tubelet if frames and tubelet else 1
        origin = "image_size / patch_size, squared" + ", times num_frames / tubelet_size" * (slices > 1)
        origin += (
            f", and {extra} for the class{' and registers' * (extra > config.family.class_tokens)}" if extra else ""
        )
        return ConfigValue(slices * (image.value // patch.value) ** 2 + extra, origin)
    found = config.count(*_LONGEST, "max_target_positions", "num_patches")
    if found and config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet") and found.value > 2:
        return ConfigValue(found.value - 2, f"{found.origin}, whose first two are reserved")
    return found
