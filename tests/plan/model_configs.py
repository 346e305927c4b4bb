"""Configs for the tests of `--model`, and the cases that they give."""

import json
import tempfile
from pathlib import Path

from attnbench.operators.grid import parse_options
from attnbench.plan.sources import CaseSource


def config(model_type, **values):
    return {"model_type": model_type, "hidden_size": 2048, "num_attention_heads": 16} | values


LLAMA = config("llama", num_key_value_heads=4, torch_dtype="bfloat16", max_position_embeddings=131072)
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_positions": 1024}
BERT = config("bert", max_position_embeddings=512)
DEEPSEEK = config(
    "deepseek_v3",
    num_attention_heads=128,
    kv_lora_rank=512,
    qk_nope_head_dim=128,
    qk_rope_head_dim=64,
    v_head_dim=128,
    head_dim=64,
    max_position_embeddings=163840,
)


def resolve(values, device="cuda", tp=None, **options):
    overrides = parse_options({name: [text] for name, text in options.items()})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(values if isinstance(values, str) else json.dumps(values))
        return CaseSource(model=folder, overrides=overrides, tp=tp).resolve(device, "float32")[1]


def cases(workload):
    return workload.cases


def distinct(workload, names):
    """The combinations that these properties take."""
    return {
        tuple(str(case.mask) if name == "mask" else getattr(case, name) for name in names.split())
        for case in cases(workload)
    }


def remarks(workload):
    return "\n".join(workload.remarks)
