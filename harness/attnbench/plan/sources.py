"""Where a run's cases come from."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnbench.errors import InputError
from attnbench.plan.input_files import with_input_files
from attnbench.plan.model_configs.reader import read_model
from attnbench.plan.scenario import Scenario, find_scenario
from attnbench.plan.shapes.reader import read_shapes
from attnbench.problem.grid import Grid, overridden


@dataclass(frozen=True)
class Source:
    scenario: str | None = None
    model: str | None = None
    shapes: Path | None = None
    overrides: Grid = field(default_factory=dict)
    tp: int | None = None  # the cards that share the model's heads

    def resolve(self, device_kind: str) -> Scenario:
        """The scenario to run, with the overrides in its grids."""
        if self.model is not None and self.shapes is not None:
            raise InputError("--model and --shapes each give the cases. Choose one, and vary it with case options.")
        if self.tp is not None and self.model is None:
            raise InputError("--tp divides a model's heads. Add --model, or give one card's share with --heads.")
        if self.tp is not None and (type(self.tp) is not int or self.tp < 1):
            raise InputError(f"--tp {self.tp!r}: give the number of cards, as a whole number from 1.")
        named = None if self.scenario is None else find_scenario(self.scenario, device_kind)
        if files := list(filter(None, self.overrides.get("inputs", ()))):
            if self.model is not None or self.shapes is not None:
                raise InputError("--inputs fixes the shapes, as --model and --shapes do. Choose one.")
            return _within(named, Scenario(Path(files[0]).stem, grids=with_input_files(self.overrides)))
        if self.model is not None:
            return _within(named, read_model(self.model, device_kind, self.overrides, self.tp or 1))
        if self.shapes is not None:
            return _within(named, read_shapes(self.shapes.expanduser(), self.overrides))
        scenario = named or (Scenario("custom") if self.overrides else find_scenario("default", device_kind))
        grids = [one for grid in scenario.grids for one in with_input_files(overridden(grid, self.overrides))]
        return replace(scenario, grids=grids)


def _within(scenario: Scenario | None, cases: Scenario) -> Scenario:
    """A scenario lends its backends, variants and gates to other cases."""
    name = re.sub(r"[^\w.-]+", "-", cases.name).strip(".-")[:48] or "custom"  # it starts the result file's name
    if scenario is None:
        return replace(cases, name=name)
    remark = f"These cases replace those of scenario {scenario.name}. Its backends, variants and gates stay."
    remarks = [*scenario.remarks, *cases.remarks, remark]
    return replace(scenario, name=f"{scenario.name}-{name}", grids=cases.grids, remarks=remarks)
