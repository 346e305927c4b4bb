"""What a row's kernel names tell."""

import re

from attnbench.results.columns import Row, split_list
from attnbench.results.standing import time_of

MEMSET = "memset"
_MOVES = "clone|copy|to_copy|transpose|permute|view|unsafe_view|cat|concatenate|expand|unsqueeze|slice|split|detach"
# A fused kernel is named after all its operations, so one that only mentions a transpose is no copy.
_COPY = re.compile(
    rf"^memcpy|copy_kernel|CatArrayBatchedCopy|^triton_poi_fused(_+({_MOVES}))+_\d+$"
    r"|^((wrapped|input|loop)_)?(copy|transpose|concatenate)(_fusion)?(_\d+)*$"
)
_NOISE = re.compile(r"at::native::|\(anonymous namespace\)::")
_MAIN_KERNEL_SHARE = 0.1
_TELLING_NAME = 48  # generated kernels with short names, such as "fusion", share the name and nothing else
_SHOWN = 100
_TAIL = 7  # the digest that ends a cut name


def kernel_times(row: Row) -> dict[str, float]:
    """Returns each kernel's time, longest first. It is empty if the names or times are missing or do not match."""
    try:
        times = dict(zip(split_list(row["kernels"]), map(float, split_list(row["kernel_ms"])), strict=True))
    except ValueError:
        return {}
    return dict(sorted(times.items(), key=lambda item: -item[1]))


def is_copy(name: str) -> bool:
    return bool(_COPY.search(name))


def copy_ms(row: Row) -> float | None:
    times = kernel_times(row)
    return sum(time for name, time in times.items() if is_copy(name)) if times else None


def main_kernel(row: Row) -> str | None:
    return next((name for name in kernel_times(row) if name != MEMSET and not is_copy(name)), None)


def is_same_code(name: str) -> bool:
    """Whether two kernels of this name are one. A compiler names its kernels after the operations, however tuned."""
    return len(name) >= _TELLING_NAME and not name.startswith("triton_")


def signature(row: Row) -> frozenset[str]:
    """The kernels that take most of a timed row's time. Empty where their names do not tell which code ran."""
    names = frozenset(name for name, time in kernel_times(row).items() if time >= _MAIN_KERNEL_SHARE * time_of(row))
    return names if all(map(is_same_code, names)) else frozenset()


def time_around_kernel(row: Row) -> float:
    """The time of a call, in ms, that is spent outside the kernels of its signature: in copies or a memset, say."""
    names = signature(row)
    return sum(time for name, time in kernel_times(row).items() if name not in names)


def same_kernel_as(row: Row, others: list[Row]) -> Row | None:
    own = signature(row)
    return next(
        (other for other in others if own and other["backend"] != row["backend"] and signature(other) == own), None
    )


def architecture(name: str) -> str | None:
    found = re.search(r"(?<![a-z])sm_?(\d{2,3})(?!\d)", name.lower())
    return f"sm{found[1]}" if found else None


def short(name: str, most: int = _SHOWN) -> str:
    name = _NOISE.sub("", name)
    return name if len(name) <= most else f"{name[: most - _TAIL - 3]}...{name[-_TAIL:]}"
