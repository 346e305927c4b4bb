"""`attnbench model`, on real transformers models."""

import json

import pandas as pd
import pytest
import torch
import transformers
from tiny_models import DEEPSEEK_SPARSE, GPT_OSS, LLAMA

import attnbench
from attnbench.errors import InputError
from attnbench.integrations.isolation import PluginSettings
from attnbench.results.model_rows import ModelRow
from attnbench.runtime.messages import ModelSpec
from attnbench.runtime.status import Status
from attnbench.ui.api.local_plugins import local_plugin
from attnbench.ui.terminal.model import print_model
from attnbench.whole_model.building import layers_that_fit
from attnbench.whole_model.server import PLUGIN, ModelServer

HALVED = """
    import attnbench, torch
    FRAMEWORK, LAYOUT, FEATURES = "torch", "BHSD", ("sinks",)
    def prepare(case):
        hidden = ~attnbench.dense_mask(case)
        def run(q, k, v, sinks):
            k = (k + k.detach()) / 2
            scores = (q @ k.repeat_interleave(case.group, 1).mT * case.scale).masked_fill(hidden, -torch.inf)
            scores = torch.cat([scores, sinks.view(1, -1, 1, 1).expand_as(scores[..., :1])], -1)
            return scores.softmax(-1)[..., :-1] @ v.repeat_interleave(case.group, 1)
        return run
"""


@pytest.fixture(autouse=True)
def _leaves_this_process_as_it_was(monkeypatch):
    """A worker sets process-wide switches, and here one runs in the tests' own process."""
    monkeypatch.setattr("attnbench.runtime.authoring.context.framework", None)
    monkeypatch.setattr("attnbench.whole_model.steps._BUDGET_S", 0)
    with PluginSettings().applied(watch_all=True):
        yield


def worker_for(config):
    worker = ModelServer(send=print, receive=input)
    worker.start("cpu", None)
    sizes = {"layers": 2, "batch": 1, "seq": 12}
    worker.build(ModelSpec(config=config, weights=None, dtype="float32", trains=True, seed=0, **sizes), 1 << 30)
    return worker


def test_gradients_sinks_and_windows_are_judged_and_the_lines_to_paste_run(box, monkeypatch):
    box.write("tiny/config.json", json.dumps(GPT_OSS | {"num_hidden_layers": 4}))
    options = ("--seq", "12", "--layers", "2", "--workload", "train,decode", "--device", "cpu", "--out", "m.csv")
    outcome = box.run("model", "tiny", *options, *box.plugin("halved", base=HALVED))
    table = pd.read_csv(box.folder / "m.csv").set_index(["setting", "workload"]).sort_index()
    assert table.status["halved"].to_dict() == {"decode": "ok", "train": "wrong"}
    assert table.reason["halved", "train"].startswith("dk is 0.5 times the right value")
    assert pd.isna(table.step_ms["halved", "train"])
    assert set(table.status["sdpa"]) == {"unsupported"}
    row = table.loc["halved", "decode"]
    assert (row.tokens_per_s, row.layers, row.all_layers) == (pytest.approx(1e3 / row.step_ms, rel=1e-4), 2, 4)
    assert "2 of 4 layers" in outcome.out

    monkeypatch.chdir(box.folder)
    with pytest.raises(ValueError, match="never ranked with single calls"):
        attnbench.load("m.csv")
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained("tiny")).save_pretrained(
        "tiny"
    )
    script = outcome.out.rpartition("For decode:")[2]
    assert "attnbench.register('halved.py')" in script
    exec(script, names := {})
    with torch.no_grad():
        assert names["model"](torch.ones(1, 3).long()).logits.isfinite().all()


def test_a_model_with_selected_keys_is_right_under_eager_sdpa_and_a_plugin():
    worker = worker_for(DEEPSEEK_SPARSE)
    worker.survey("prefill")
    for workload, implementation in (("prefill", "eager"), ("train", "sdpa"), ("decode", "sdpa")):
        assert worker.measure(workload, implementation).mean_error < 1e-5
    worker._plugin = local_plugin("torch-sdpa", {}).load()
    assert worker.measure("prefill", PLUGIN).mean_error < 1e-5


def test_an_implementation_with_a_mask_format_of_its_own_is_judged_against_sdpas_mask():
    def unmasked(module, q, k, v, mask, **keywords):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2), None

    transformers.AttentionInterface.register("unmasked", unmasked)
    worker = worker_for(LLAMA)
    assert worker.measure("decode", "unmasked").step_ms > 0
    with pytest.raises(attnbench.WrongResult, match=r"mask.*in call 0"):
        worker.measure("prefill", "unmasked")


def test_a_model_whose_attention_has_a_step_that_we_cannot_see_is_refused(monkeypatch):
    module = transformers.models.llama.modeling_llama
    eager = module.eager_attention_forward
    monkeypatch.setattr(
        module, "eager_attention_forward", lambda own, q, *rest, **more: eager(own, q.relu(), *rest, **more)
    )
    with pytest.raises(InputError, match="cannot check this model's attention"):
        worker_for(LLAMA).survey("prefill")


@pytest.mark.parametrize(("config", "words"), [(LLAMA, "FlashAttention2"), (GPT_OSS, "only when you name it")])
def test_flash_attention_never_falls_back_to_a_kernel_from_the_hub(monkeypatch, config, words):
    asked = []
    download = "transformers.integrations.hub_kernels.get_kernel_hub"
    monkeypatch.setattr(download, lambda *names, **_: asked.append(names), raising=False)
    worker = worker_for(config)
    with pytest.raises((ImportError, ValueError)) as caught:
        worker.measure("prefill", "flash_attention_2")
    status, reason = worker._explain(caught.value)
    assert (status, asked) == (Status.UNAVAILABLE, [])
    assert words in reason


def test_a_model_without_attention_is_refused():
    with pytest.raises(InputError, match="AttentionInterface"):
        worker_for({"model_type": "mamba", "hidden_size": 16, "num_hidden_layers": 1, "vocab_size": 8}).survey(
            "prefill"
        )


def test_a_model_that_is_too_large_gets_fewer_layers():
    """Llama 3 8B has 1.05e9 weights in its two tables, and 2.18e8 in each of 32 layers."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    config = transformers.LlamaConfig(**sizes)
    assert [layers_that_fit(config, "bfloat16", 1, False, room) for room in (20e9, 6.6e9, 1e9)] == [32, 10, 1]


def row_of(setting="sdpa", workload="prefill", ms=100, scatter=0.5, **values):
    texts = dict.fromkeys(("model", "dtype", "weights", "device", "driver", "versions", "started_at"), "x")
    sizes = dict.fromkeys(("batch", "seq", "layers", "all_layers", "seed"), 1)
    times = {"step_ms": ms, "step_low_ms": ms - scatter, "step_high_ms": ms + scatter, "attention_share": 0.3}
    values = texts | sizes | times | values
    return ModelRow(workload=workload, setting=setting, kind="transformers", mean_error=0, **values)


@pytest.mark.parametrize(
    ("scatter", "share", "words"),
    [(0.5, 0.3, "is 30% of its step, and"), (4, 0.3, "give or take 4%"), (14, 0.0, "hides attention's share")],
)
def test_a_share_within_the_noise_is_not_stated(capsys, scatter, share, words):
    print_model([row_of(scatter=scatter, attention_share=share)], "x")
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rival", "winner"),
    [
        ([row_of("eager", ms=50)], "eager"),
        ([row_of("eager", ms=99.5)], "sdpa"),
        ([row_of("eager", ms=50), row_of("eager", "decode", status=Status.WRONG)], "sdpa"),
    ],
    ids=["faster", "tied", "wrong elsewhere"],
)
def test_the_usual_setting_is_recommended_unless_a_sound_one_is_clearly_faster(capsys, rival, winner):
    print_model([row_of(), *rival], "x")
    assert capsys.readouterr().out.rstrip().endswith(f"attn_implementation={winner!r})")
