"""A pinned SDPA backend runs its own kernel, and leaves PyTorch's switches as it found them."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnbench.plan.builtin import builtin_backends
from attnbench.runtime.worker.plugin import Plugin
from support import make_case

pytestmark = pytest.mark.usefixtures("on_torch")


def switches():
    return [
        getattr(torch.backends.cuda, f"{name}_sdp_enabled")() for name in ("flash", "mem_efficient", "cudnn", "math")
    ]


def kernel_of(name):
    return Plugin(builtin_backends()[f"torch-sdpa-{name}"]).kernel(make_case(phase="fwdbwd"), {})


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("name", "users_choice"), [("math", "FLASH_ATTENTION"), ("flash", "MATH")])
def test_its_kernel_runs_forward_and_backward_whatever_the_user_has_chosen(name, users_choice, compiled):
    inputs = {name: torch.randn(1, 2, 8, 8, requires_grad=True) for name in "qkv"}
    with sdpa_kernel(getattr(SDPBackend, users_choice)), torch.enable_grad():
        before, run = switches(), kernel_of(name).run
        run = torch.compile(run, backend="aot_eager", fullgraph=True) if compiled else run
        run(inputs)
        with torch.profiler.profile() as profile:
            run(inputs).sum().backward()
        assert switches() == before
    flash = {event.name for event in profile.events() if event.name.startswith("aten::") and "flash" in event.name}
    assert sorted(one.endswith("backward") for one in flash) == ([False, True] if name == "flash" else [])


def test_a_call_that_fails_restores_the_switches():
    before = switches()
    with pytest.raises(RuntimeError):
        kernel_of("math").run(
            {"q": torch.randn(1, 2, 8, 8), "k": torch.randn(1, 2, 8, 3), "v": torch.randn(1, 2, 8, 8)}
        )
    assert switches() == before
