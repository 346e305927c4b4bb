"""The values that a script needs to stand in for a case and its mask."""

from dataclasses import fields

from attnbench.problem.case import Case, properties
from attnbench.problem.masks import Mask
from attnbench.problem.masks.custom import Custom
from attnbench.problem.masks.region import Region

_FLAGS = ("none", "causal", "causal-top-left")


def case_arguments(case: Case) -> str:
    values = {name: repr(value) for name, value in properties(case).items()} | {"mask": mask_source(case.mask)}
    return ", ".join(f"{name}={value}" for name, value in values.items())


def part_arguments(part: Case) -> str:
    return f"seq={part.seq}, kv_seq={part.kv_seq}, stop_gradient=False, mask={mask_source(part.mask)}"


def mask_source(mask: Mask) -> str:
    own = {field.name: getattr(mask, field.name) for field in fields(mask) if not field.name.startswith("_")}
    if isinstance(mask, Region):
        own["whole"] = str(mask.whole)
    flags = () if isinstance(mask, Custom) else _FLAGS  # only the script may run a user's mask
    if equals := tuple(flag for flag in flags if mask.same_as(flag) and mask != flag):
        own["equals"] = equals
    return f"Mask({str(mask)!r}, {', '.join(f'{name}={value!r}' for name, value in own.items())})"
