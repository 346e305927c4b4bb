"""From `--model` to a workload."""

from attnbench.errors import InputError, located
from attnbench.operators.grid import expand, flag
from attnbench.operators.registry import OPERATORS
from attnbench.plan.model_configs.config import Config
from attnbench.plan.model_configs.diffusion import diffusion_model_of, is_of_diffusers
from attnbench.plan.model_configs.grids import grids_of
from attnbench.plan.model_configs.hybrid import LINEAR, LinearLayers, linear_layers_of, wanted_operators
from attnbench.plan.model_configs.layers import unread_layers
from attnbench.plan.model_configs.location import load_config
from attnbench.plan.model_configs.parallel import keep_one_share
from attnbench.plan.model_configs.remarks import remarks_on
from attnbench.plan.model_configs.transformer import transformer_of
from attnbench.plan.model_configs.workloads import ON_A_CPU, ON_A_GPU, workloads_of
from attnbench.plan.workload import CountedCase, Workload
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import OPERATOR


def read_model(
    spelling: str, device_kind: str, default_dtype: str, overrides: Grid, gpus: int, must_serve: bool = False
) -> Workload:
    left_out: list[str] = []
    with located(f"--model {spelling}"):
        name, values = load_config(spelling)
        config = Config(values)
        if linear := linear_layers_of(config):
            config = config.changed({"layer_types": linear.kinds_for_lengths()})
        model = diffusion_model_of(config) if is_of_diffusers(config) else transformer_of(config)
        if must_serve and (model.cross or not model.main.is_causal):
            raise InputError("a log of requests is replayed on a decoder-only model, and this is none. Choose another.")
        if gpus > 1:
            keep_one_share(model, gpus)
        operators, options = wanted_operators(linear, overrides), _for_softmax(overrides, linear)
        workloads = workloads_of(model, ON_A_CPU if device_kind == "cpu" else ON_A_GPU, options, left_out)
        grids: list[tuple[Grid, int]] = []
        remarks: list[str] = []
        if linear:
            model.caveats.remove(unread_layers(LINEAR))
        if linear and linear.operator in operators:
            if gpus > 1:
                linear.keep_one_share(gpus)
            grids = [(grid, linear.count) for grid in linear.grids(workloads, overrides, left_out)]
            remarks = linear.remarks(overrides)
        if OPERATOR.default in operators:
            own, workloads = grids_of(workloads, options, left_out)
            grids = own + grids
        elif linear and (unused := sorted(options.keys() - linear.own(options).keys())):
            raise InputError(f"the operator {linear.operator} has no property {unused[0]}. Remove {flag(unused[0])}.")
        else:
            model.main.layers = []
        entries = [CountedCase(case, layers) for grid, layers in grids for case in expand([grid], default_dtype)]
        if not entries:
            raise InputError(f"no case is left without {left_out[-1]}. Change the case options.")
    remarks += remarks_on(model, workloads, options, left_out)
    return Workload.added_up(name, entries, [f"Read {spelling} ({model.kind}):", *(f"  {one}" for one in remarks)])


def _for_softmax(overrides: Grid, linear: LinearLayers | None) -> Grid:
    """Leaves out the options that only a hybrid model's linear layers have."""
    softmax = {one.name for one in OPERATORS[OPERATOR.default].properties}
    others = {"operator", *(linear.own(overrides).keys() - softmax if linear else ())}
    return {name: values for name, values in overrides.items() if name not in others}
