"""The worker of `attnbench model`: one model, under one setting of its attention."""

from typing import Any

from attnbench.errors import InputError, Unsupported, WrongResult
from attnbench.operators.registry import build_case
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.frameworks import open_framework
from attnbench.runtime.messages import ModelInfo, ModelSpec, StepTimes
from attnbench.runtime.status import Status
from attnbench.runtime.worker.plugin import library_versions
from attnbench.runtime.worker.server import BackendServer
from attnbench.whole_model.hub_kernels import NOT_NAMED, forbid_hub_kernels

_IDLE, PLUGIN = "attnbench_idle", "attnbench_plugin"
_SHORT = 48  # tokens
_ROOM = 0.7  # of the device's memory, since the count is rough and the reference needs some


class ModelServer(BackendServer):
    """It imports torch and transformers only within requests, since the coordinator imports this module."""

    _allows_hub_kernels = True  # until `build`

    def build(self, spec: ModelSpec, memory_bytes: int) -> ModelInfo:
        self._spec, self._allows_hub_kernels = spec, spec.allows_hub_kernels
        if not spec.allows_hub_kernels:
            forbid_hub_kernels()
        from attnbench.integrations.transformers_interface import add_implementation
        from attnbench.whole_model import building, steps

        self._framework, self.runtime = open_framework("torch", self._device), open_runtime(self._device)
        config, room = building.config_of(spec.config), _ROOM * memory_bytes
        if spec.seq > (longest := _learned_positions(config) or spec.seq):
            raise InputError(f"it has only {longest} positions. Give a shorter --seq.")
        layers = spec.layers or building.layers_that_fit(config, spec.dtype, spec.batch * spec.seq, spec.trains, room)
        cut = building.with_layers(config, min(layers, config.num_hidden_layers))
        self._model = building.language_model(cut, spec.weights, spec.dtype, self._device, spec.seed)
        add_implementation(_IDLE, steps.idle_attention)
        versions = self._framework.versions() | library_versions(["transformers"], [])
        is_hybrid = "linear_attention" in (getattr(cut, "layer_types", None) or ())
        return ModelInfo(cut.num_hidden_layers, config.num_hidden_layers, versions, is_hybrid)

    def survey(self, workload: str) -> None:
        """Raises if a step does not fit in memory even without attention, or if we misread the model's attention.

        `eager` defines the model. If it fails the check on a short prompt, every setting would be judged wrongly.
        """
        from attnbench.integrations.judging import CallJudge

        self._idle_step(workload, self._spec.seq)()
        judge = CallJudge(self._spec.seed, stresses=False)
        try:
            self._check(self._idle_step("prefill", min(self._spec.seq, _SHORT)), "eager", judge)
        except (Unsupported, WrongResult) as error:
            raise InputError(
                f"attnbench cannot check this model's attention, so it can recommend no setting. With eager: {error}."
            ) from None

    def _idle_step(self, workload: str, seq: int) -> Any:
        """Returns a step, and leaves the model with idle attention."""
        from attnbench.whole_model import steps

        self._model.zero_grad()
        phase = "fwdbwd" if workload == "train" else "fwd"
        self._framework.configure(build_case({"dtype": self._spec.dtype, "phase": phase}))
        self._model.set_attn_implementation(_IDLE)
        return steps.step_of(self._model, workload, self._spec.batch, seq)

    def _check(self, step: Any, implementation: str, judge: Any) -> None:
        from attnbench.integrations.register import CheckedPlugin, attention_of
        from attnbench.integrations.transformers_interface import add_implementation
        from attnbench.whole_model.checking import StepChecker

        checker = StepChecker(step)
        if plugin := self._plugin:
            add_implementation(PLUGIN, attention_of(CheckedPlugin(PLUGIN, lambda: plugin, {}, self._device, judge)))
        self._model.set_attn_implementation(implementation)
        if (chosen := self._model.config._attn_implementation) != implementation:
            raise ImportError(f"transformers would use {chosen} in its place")
        checker.check(step, judge, None if plugin else implementation)

    def measure(self, workload: str, implementation: str) -> StepTimes:
        """Checks a step, then times it."""
        import torch

        from attnbench.integrations.judging import CallJudge
        from attnbench.whole_model import steps

        def use_attention(is_used: bool) -> None:
            self._model.set_attn_implementation(implementation if is_used else _IDLE)

        step, judge = self._idle_step(workload, self._spec.seq), CallJudge(self._spec.seed, samples_large_calls=False)
        self._check(step, implementation, judge)
        self.release_memory()
        if on_gpu := self._device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        times, samples, idle_ms = steps.timed(step, use_attention, self.runtime.synchronize)
        peak_bytes = torch.cuda.max_memory_allocated() if on_gpu else None
        return StepTimes(*times, samples, idle_ms, peak_bytes, judge.mean_error)

    def _explain(self, error: BaseException) -> tuple[Status, str]:
        if isinstance(error, WrongResult):
            return Status.WRONG, str(error)
        if isinstance(error, InputError):
            return Status.ERROR, str(error)
        if "`kernels` is either not installed" in str(error) and not self._allows_hub_kernels:
            return Status.UNAVAILABLE, NOT_NAMED
        status, reason = super()._explain(error)
        # How transformers refuses an implementation for a model.
        is_refusal = status == Status.ERROR and isinstance(error, ValueError) and "does not support" in reason
        return (Status.UNSUPPORTED, f"library limit: {reason}") if is_refusal else (status, reason)


def _learned_positions(config: Any) -> int | None:
    """Rotary positions go on past the length that a model was trained for."""
    return None if getattr(config, "rope_parameters", None) else getattr(config, "max_position_embeddings", None)
