"""`--model` on models with a second sequence. The expected values follow transformers, diffusers and Wan's own code."""

import json

import pytest
from model_configs import config, distinct, resolve

from attnbench.errors import InputError
from attnbench.plan.sources import CaseSource

WHISPER = {"model_type": "whisper", "d_model": 384, "encoder_attention_heads": 6, "decoder_attention_heads": 3}
T5 = {"model_type": "t5", "d_model": 512, "num_heads": 6, "d_kv": 64, "n_positions": 512}
WAN = {"_class_name": "WanModel", "model_type": "t2v", "dim": 1536, "num_heads": 12, "text_len": 512}


def diffusers(name, **values):
    return {"_class_name": name, "num_attention_heads": 24, "attention_head_dim": 64} | values


def test_whisper_has_three_kinds_of_attention():
    assert distinct(resolve(WHISPER), "mask seq kv_seq heads head_dim") == {
        ("none", 1500, 1500, 6, 64),
        ("causal", 448, 448, 3, 128),
        ("causal", 1, 448, 3, 128),
        ("none", 448, 1500, 3, 128),
        ("none", 1, 1500, 3, 128),
    }


def test_t5_trains_a_bias_in_self_attention_only():
    scenario = resolve(T5, seq="32", kv_seq="99", phase="fwdbwd")
    assert distinct(scenario, "mask seq kv_seq bias bias_gradient") == {
        ("none", 99, 99, "heads", True),
        ("causal", 32, 32, "heads", True),
        ("none", 32, 99, None, False),
    }
    assert distinct(scenario, "head_dim scale") == {(64, 1)}
    assert distinct(scenario, "phase dropout") == {("fwdbwd", 0.1)}
    assert distinct(resolve(T5, bias="none"), "bias") == {(None,)}
    assert distinct(resolve(T5 | {"architectures": ["T5EncoderModel"]}), "mask bias") == {("none", "heads")}


def test_seq_sets_the_encoders_length_unless_that_is_fixed():
    assert distinct(resolve(T5, seq="32"), "kv_seq") == {(32,)}
    assert distinct(resolve(WHISPER, seq="32"), "kv_seq") == {(32,), (1500,)}


def test_each_side_may_have_its_own_config():
    sides = {"encoder": config("vit", image_size=32, patch_size=16), "decoder": config("gpt2", num_attention_heads=8)}
    scenario = resolve({"is_encoder_decoder": True, "dtype": "float16"} | sides, seq="7", phase="bwd")
    assert distinct(scenario, "mask seq kv_seq heads") == {("none", 5, 5, 16), ("causal", 7, 7, 8), ("none", 7, 5, 8)}
    assert distinct(scenario, "dtype") == {("float16",)}


COGVIDEO = diffusers(
    "CogVideoXTransformer3DModel",
    patch_size=2,
    temporal_compression_ratio=4,
    sample_frames=49,
    sample_height=60,
    sample_width=90,
)


@pytest.mark.parametrize(
    ("values", "options", "lengths"),
    [
        (WAN, {}, {(32760, 32760), (32760, 512)}),
        (WAN, {"device": "cpu"}, {(256, 256), (256, 512)}),
        (WAN, {"seq": "75600", "kv_seq": "77"}, {(75600, 75600), (75600, 77)}),
        (diffusers("FluxTransformer2DModel"), {}, {(4608, 4608)}),
        (diffusers("SD3Transformer2DModel", sample_size=128, patch_size=2), {}, {(4429, 4429)}),
        (diffusers("PixArtTransformer2DModel", sample_size=64, patch_size=2), {}, {(1024, 1024), (1024, 120)}),
        (diffusers("DiTTransformer2DModel", sample_size=32, patch_size=2), {}, {(256, 256)}),
        (COGVIDEO, {}, {(17776, 17776)}),
        (COGVIDEO | {"patch_size_t": 2}, {}, {(9676, 9676)}),
        (diffusers("Novel", cross_attention_dim=64), {"seq": "99"}, {(99, 99), (99, 512)}),
    ],
)
def test_a_diffusion_transformer_is_not_causal(values, options, lengths):
    scenario = resolve(values, **options)
    assert distinct(scenario, "seq kv_seq") == lengths
    assert distinct(scenario, "mask packed") == {("none", False)}


def test_a_pipeline_gives_its_transformer(tmp_path, monkeypatch):
    import huggingface_hub

    (tmp_path / "transformer").mkdir()
    (tmp_path / "transformer/config.json").write_text(json.dumps(WAN))

    def download(name, file, **_):
        if not (tmp_path / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    for model in (str(tmp_path), "lab/video"):
        assert distinct(CaseSource(model=model).resolve("cpu", "float32")[1], "heads head_dim") == {(12, 128)}


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (diffusers("UNet2DConditionModel"), {}, "use --shapes"),
        (diffusers("SanaTransformer2DModel"), {}, "linear self-attention"),
        ({"_class_name": "FluxPipeline"}, {}, "transformer/config.json"),
        (config("detr", is_encoder_decoder=True, num_queries=100), {}, "detector"),
        (T5, {"requests": "2q8"}, "pass --bias none"),
    ],
)
def test_what_cannot_be_expressed_is_refused(values, options, message):
    with pytest.raises(InputError, match=message):
        resolve(values, **options)
