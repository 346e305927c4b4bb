"""An image or video transformer of diffusers. Its config seldom gives the number of tokens."""

from dataclasses import dataclass, replace
from typing import Literal

from attnbench.errors import InputError
from attnbench.plan.model_configs.attention import layer_of
from attnbench.plan.model_configs.caveats import caveats_of
from attnbench.plan.model_configs.config import Config, ConfigValue
from attnbench.plan.model_configs.counts import depth_of
from attnbench.plan.model_configs.structure import Model, Stack


@dataclass(frozen=True)
class _Design:
    # How the prompt comes in: by cross-attention, or joined to the image's tokens.
    prompt: Literal["none", "cross", "joint"]
    text: int = 512  # this and `tokens` are the defaults of its pipeline
    tokens: ConfigValue | None = None


_MEGAPIXEL = _Design("joint", 512, ConfigValue(64 * 64, "1024×1024 pixels"))
_WAN = _Design("cross", 512, ConfigValue(21 * 30 * 52, "81 frames of 832×480"))
_DESIGNS = {
    "DiTTransformer2DModel": _Design("none"),
    "PixArtTransformer2DModel": _Design("cross", 120),
    "SD3Transformer2DModel": _Design("joint", 77 + 256),
    **dict.fromkeys(["FluxTransformer2DModel", "Flux2Transformer2DModel", "QwenImageTransformer2DModel"], _MEGAPIXEL),
    **dict.fromkeys(["WanModel", "WanTransformer3DModel"], _WAN),
    "LTXVideoTransformer3DModel": _Design("cross", 128, ConfigValue(21 * 16 * 22, "161 frames of 704×512")),
    "HunyuanVideoTransformer3DModel": _Design("joint", 256, ConfigValue(33 * 45 * 80, "129 frames of 1280×720")),
    "MochiTransformer3DModel": _Design("joint", 256, ConfigValue(4 * 30 * 53, "19 frames of 848×480")),
    "CogVideoXTransformer3DModel": _Design("joint", 226),
}


def is_of_diffusers(config: Config) -> bool:
    return "_class_name" in config.whole and "architectures" not in config.whole


def diffusion_model_of(config: Config) -> Model:
    name = str(config.whole["_class_name"])
    _refuse_other_kinds(name)
    has_cross = config.find("cross_attention_dim")
    design = _DESIGNS.get(name, _Design("cross" if has_cross else "none"))
    layer = layer_of(config, "self", ConfigValue("none", "a diffusion transformer"))
    layer.count = depth_of(config)
    usual = ConfigValue(design.text, "the default of its pipeline" if name in _DESIGNS else "assumed")
    text = config.count("text_len", "max_text_seq_length") or usual
    tokens = design.tokens or (_sample_tokens(config) if name in _DESIGNS else None)
    if tokens and design.prompt == "joint":
        tokens = ConfigValue(tokens.value + text.value, f"{tokens.origin}, and {text.value} of text")
    model = Model(name, name in _DESIGNS, Stack([layer], tokens=tokens), caveats_of(config))
    if design.prompt == "cross":
        model.cross, model.context = [replace(layer, name="cross")], Stack([], tokens=text)
    if design is _WAN and (config.find("image_dim") or config.model_type in ("i2v", "flf2v")):
        model.caveats.append("a second cross-attention, to the given image")
    if not model.is_known and not has_cross:
        model.caveats.append("any attention to a prompt")
    return model


def _refuse_other_kinds(name: str) -> None:
    if name.endswith(("Pipeline", "Scheduler")) or name.startswith("Autoencoder"):
        raise InputError(f"{name} is not the transformer. Give the pipeline's transformer/config.json.")
    # A UNet's attention_head_dim is its number of heads, so that reading on would go wrong in silence.
    if "UNet" in name or name == "ControlNetModel":
        raise InputError(f"{name} has another shape at each resolution. List them in a file, and use --shapes.")
    if name.startswith("Sana"):
        raise InputError(f"{name} has linear self-attention. Give its cross-attention's shape with case options.")


def _sample_tokens(config: Config) -> ConfigValue | None:
    """The sample's height and width are those of the latent, and its frames are the video's."""
    patch = config.count("patch_size")
    height, width = config.count("sample_height", "sample_size"), config.count("sample_width", "sample_size")
    if not (patch and height and width):
        return None
    tokens = (height.value // patch.value) * (width.value // patch.value)
    if (frames := config.count("sample_frames")) and (ratio := config.count("temporal_compression_ratio")):
        depth = config.count("patch_size_t")
        tokens *= (frames.value - 1) // ratio.value // (depth.value if depth else 1) + 1
    return ConfigValue(tokens, "the patches of the config's sample") if tokens else None
