"""Where a run's cases come from."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench.errors import InputError
from attnbench.operators.grid import overridden
from attnbench.plan.input_files import with_input_files
from attnbench.plan.model_configs.reader import read_model
from attnbench.plan.options import SourceOptions
from attnbench.plan.scenario import Scenario, find_scenario
from attnbench.plan.shapes.reader import read_shapes
from attnbench.plan.traces.reader import read_trace
from attnbench.plan.workload import Workload


@dataclass(frozen=True)
class CaseSource(SourceOptions):
    def resolve(self, device_kind: str, default_dtype: str, seed: int = 0) -> tuple[Scenario, Workload]:
        """The scenario, which gives the run its name, backends, variants and gates, and the workload to run."""
        self._require_one_source()
        named = None if self.scenario is None else find_scenario(self.scenario, device_kind)
        if self._input_files:
            name = Path(self._input_files[0]).stem
            return _within(named, Workload.of_grids(name, with_input_files(self.overrides), default_dtype))
        if self.trace is not None:
            return _within(named, read_trace(self.trace.expanduser(), self, device_kind, default_dtype, seed))
        if self.model is not None:
            return _within(named, read_model(self.model, device_kind, default_dtype, self.overrides, self.tp or 1))
        if self.shapes is not None:
            return _within(named, read_shapes(self.shapes.expanduser(), default_dtype, self.overrides))
        scenario = named or (Scenario("custom") if self.overrides else find_scenario("default", device_kind))
        grids = [one for grid in scenario.grids for one in with_input_files(overridden(grid, self.overrides))]
        return scenario, Workload.of_grids(scenario.name, grids, default_dtype)

    @property
    def _input_files(self) -> list[str]:
        return list(filter(None, self.overrides.get("inputs", ())))

    def _require_one_source(self) -> None:
        if self.model is not None and self.shapes is not None:
            raise InputError("--model and --shapes each give the cases. Choose one, and vary it with case options.")
        if self._input_files and (self.model is not None or self.shapes is not None):
            raise InputError("--inputs fixes the shapes, as --model and --shapes do. Choose one.")
        if self.trace is not None and (self.shapes is not None or self._input_files):
            raise InputError("--trace gives the cases, as --shapes and --inputs do. Choose one.")
        if self.token_budget is not None and self.trace is None:
            raise InputError("--token-budget is for replaying a log of requests. Add --trace, or remove it.")
        if self.tp is not None and self.model is None:
            raise InputError("--tp divides a model's heads. Add --model, or give one GPU's share with --heads.")
        if self.tp is not None and (type(self.tp) is not int or self.tp < 1):
            raise InputError(f"--tp {self.tp!r}: give the number of GPUs, as a whole number from 1.")


def _within(scenario: Scenario | None, workload: Workload) -> tuple[Scenario, Workload]:
    """Combines a scenario's backends, variants and gates with the cases of another source."""
    name = re.sub(r"[^\w.-]+", "-", workload.name).strip(".-")[:48] or "custom"  # it starts the result file's name
    if scenario is None:
        return Scenario(name), workload
    remark = f"These cases replace those of scenario {scenario.name}. Its backends, variants and gates stay."
    return replace(scenario, name=f"{scenario.name}-{name}"), replace(workload, remarks=(*workload.remarks, remark))
