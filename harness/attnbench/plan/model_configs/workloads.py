"""What a model is run on: prefill, training, decoding and serving, each with its lengths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from attnbench.operators.grid import flag
from attnbench.plan.model_configs.structure import Layer, Model, Stack
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import LENGTHS
from attnbench.problem.requests import lengths


@dataclass(frozen=True)
class Sizes:
    prompt: int
    cache: int
    longest: int  # to which both grow, so that a window hides some keys
    training_tokens: int
    batch: int  # of decoding, and the most in training
    requests: int  # that decode in a step of serving
    most_tokens: int  # of an image or a video
    serves: bool  # without being asked


@dataclass(frozen=True)
class ModelWorkload:
    name: str
    layers: list[Layer]
    grid: Grid  # overrides all else, since it already includes the user's options
    cached: bool = False


ON_A_CPU = Sizes(256, 1024, longest=0, training_tokens=256, batch=1, requests=4, most_tokens=256, serves=False)
ON_A_GPU = Sizes(4096, 8192, longest=16384, training_tokens=8192, batch=16, requests=32, most_tokens=2**24, serves=True)
SERVING_PAGE_SIZE = 64  # FlashMLA, xformers and Flex take no smaller page
_MOST_LATENT_QUERIES = 128  # up to which vLLM gives a request to FlashMLA's decoding kernel


def workloads_of(model: Model, sizes: Sizes, overrides: Grid, left_out: list[str]) -> list[ModelWorkload]:
    if any(overrides.get("requests", ())):
        if model.cross:
            left_out.append("all but the main self-attention, since --requests gives the lengths of one sequence")
        found = _on_requests(model.main, overrides["requests"], overrides)
        if None not in overrides["requests"]:
            left_out.append("the dense workloads, since --requests replaces them")
            return found
        return found + workloads_of(model, sizes, overrides | {"requests": [None]}, [])
    if model.cross:
        return _with_a_context(model, sizes, overrides)
    return _dense(model.main, sizes, overrides) + _serving(model.main, sizes, overrides, left_out)


def widest_window(stack: Stack) -> int:
    masks = (layer.properties["mask"].value.split(":") for layer in stack.layers)
    return max((int(mask[1]) for mask in masks if mask[0] in ("window", "documents")), default=0)


def _fitted(stack: Stack, usual: int, sizes: Sizes) -> int:
    if stack.tokens:
        return min(stack.tokens.value, sizes.most_tokens)
    length = max(usual, min(2 * widest_window(stack), sizes.longest))
    return min(length, stack.longest.value) if stack.longest else length


def _dense(stack: Stack, sizes: Sizes, overrides: Grid) -> list[ModelWorkload]:
    phases = overrides.get("phase", ["fwd", "fwdbwd"])
    decodes = stack.is_causal and "fwd" in phases
    prompts = overrides.get("seq", [_fitted(stack, sizes.prompt, sizes)])
    if decodes:
        prompts = [length for length in prompts if length > 1]  # one token is the decoding case
    grids: dict[str, Grid] = {}
    if prompts:
        # Where there is a cache, --kv-seq is its length, and a prompt sees itself.
        both: Grid = {"seq": prompts, "kv_seq": [None] if decodes else overrides.get("kv_seq", [None])}
        if "fwd" in phases:
            grids["prefill" if stack.is_causal else "inference"] = {"batch": [1], "phase": ["fwd"], **both}
        if training := [phase for phase in phases if phase != "fwd"]:
            batch = max(1, min(sizes.training_tokens // max(1, *prompts), sizes.batch))
            grids["training"] = {"batch": [batch], "phase": training, **both}
    if decodes:
        cache = overrides.get("kv_seq") or ("seq" in overrides and prompts) or [_fitted(stack, sizes.cache, sizes)]
        grids["decoding"] = {"batch": [sizes.batch], "phase": ["fwd"], "seq": [1], "kv_seq": cache}
    return [
        ModelWorkload(name, stack.layers, grid | {"batch": overrides.get("batch", grid["batch"])}, name == "decoding")
        for name, grid in grids.items()
    ]


def _with_a_context(model: Model, sizes: Sizes, overrides: Grid) -> list[ModelWorkload]:
    """Here --kv-seq is the length of the context, and so of the cross-attention's keys."""
    others = {name: values for name, values in overrides.items() if name != "kv_seq"}
    fixed = [model.context.tokens.value] if model.context.tokens else []
    given = [length for length in overrides.get("seq", []) if length > 1]
    keys = overrides.get("kv_seq") or fixed or given or [_fitted(model.context, sizes.prompt, sizes)]
    main = _dense(model.main, sizes, others)
    parts = [
        *(_dense(model.context, sizes, others | {"seq": keys}) if model.context.layers else []),
        *main,
        *(replace(one, layers=model.cross, grid=one.grid | {"kv_seq": keys}) for one in main),
    ]
    return [replace(one, name=f"{one.layers[0].name} {one.name}") for one in parts]


def _serving(stack: Stack, sizes: Sizes, overrides: Grid, left_out: list[str]) -> list[ModelWorkload]:
    """Two steps of an engine: one that only decodes, and one that also takes in the second half of a prompt."""
    if not stack.is_causal or "requests" in overrides:  # which is then `none`
        return []
    if "fwd" not in overrides.get("phase", ["fwd"]):
        left_out.append("serving, which is forward only")
    elif given := [flag(name) for name in LENGTHS if name in overrides]:
        left_out.append(f"serving, whose requests cannot take {' or '.join(given)}. For that, pass --requests instead")
    elif not (sizes.serves or any(overrides.get("page_size", ()))):
        left_out.append(f"serving, as this is a CPU. For that, pass --page-size {SERVING_PAGE_SIZE} or --requests")
    else:
        cache = max(4, _fitted(stack, sizes.cache, sizes))
        decoding = f"{sizes.requests}q1s{max(1, cache // 8)}-{cache}"
        steps = [decoding, f"q{cache // 4}s{cache // 2}_{decoding}"]
        return _on_requests(stack, steps, overrides | {"phase": ["fwd"]})
    return []


def _on_requests(stack: Stack, given: Sequence[str | None], overrides: Grid) -> list[ModelWorkload]:
    spellings = [spelling for spelling in given if spelling]
    phases = overrides.get("phase", ["fwd"])
    forward: Grid = {"requests": spellings, "phase": ["fwd"]}
    paged = forward | {"page_size": overrides.get("page_size", [SERVING_PAGE_SIZE])}
    found = []
    if "fwd" in phases and not stack.is_causal:
        found.append(ModelWorkload("inference", stack.layers, forward))
    elif "fwd" in phases and any("latent" in layer.cached for layer in stack.layers):
        # An engine splits the step, and expands k and v for the prompts.
        if short := _groups(spellings, short=True):
            found.append(ModelWorkload("serving", stack.layers, paged | {"requests": short}, cached=True))
        if long := _groups(spellings, short=False):
            found.append(ModelWorkload("serving prompts", stack.layers, forward | {"requests": long}))
    elif "fwd" in phases:
        found.append(ModelWorkload("serving", stack.layers, paged, cached=True))
    if training := [phase for phase in phases if phase != "fwd"]:
        found.append(ModelWorkload("training", stack.layers, forward | {"phase": training}))
    return found


def _groups(spellings: list[str], short: bool) -> list[str]:
    """Each batch, with only those of its requests that have few queries, or only the others."""
    kept = (
        "_".join(group for group in spelling.split("_") if (lengths(group)[0][0] <= _MOST_LATENT_QUERIES) == short)
        for spelling in spellings
    )
    return list(dict.fromkeys(filter(None, kept)))
