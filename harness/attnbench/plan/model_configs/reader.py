"""From `--model` to a workload."""

from attnbench.errors import located
from attnbench.operators.grid import expand
from attnbench.plan.model_configs.config import Config
from attnbench.plan.model_configs.diffusion import diffusion_model_of, is_of_diffusers
from attnbench.plan.model_configs.grids import grids_of
from attnbench.plan.model_configs.location import load_config
from attnbench.plan.model_configs.parallel import keep_one_share
from attnbench.plan.model_configs.remarks import remarks_on
from attnbench.plan.model_configs.transformer import transformer_of
from attnbench.plan.model_configs.workloads import ON_A_CPU, ON_A_GPU, workloads_of
from attnbench.plan.workload import CountedCase, Workload
from attnbench.problem.definitions import Grid


def read_model(spelling: str, device_kind: str, default_dtype: str, overrides: Grid, gpus: int) -> Workload:
    left_out: list[str] = []
    with located(f"--model {spelling}"):
        name, values = load_config(spelling)
        config = Config(values)
        model = diffusion_model_of(config) if is_of_diffusers(config) else transformer_of(config)
        if gpus > 1:
            keep_one_share(model, gpus)
        workloads = workloads_of(model, ON_A_CPU if device_kind == "cpu" else ON_A_GPU, overrides, left_out)
        grids, workloads = grids_of(workloads, overrides, left_out)
    remarks = [f"  {remark}" for remark in remarks_on(model, workloads, overrides, left_out)]
    entries = [CountedCase(case, layers) for grid, layers in grids for case in expand([grid], default_dtype)]
    return Workload.added_up(name, entries, [f"Read {spelling} ({model.kind}):", *remarks])
