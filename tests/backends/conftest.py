import pytest

from attnbench.runtime import authoring
from attnbench.runtime.frameworks import open_framework


@pytest.fixture
def box(box, request):
    """The shapes here are tiny, so more threads would only cost time."""
    if not request.node.get_closest_marker("gpu"):
        box.env["OMP_NUM_THREADS"] = "1"
    return box


@pytest.fixture
def on_torch(monkeypatch):
    """Lets a torch plugin prepare its kernels in this process."""
    monkeypatch.setattr(authoring.context, "framework", open_framework("torch", "cpu"))
    monkeypatch.setattr(authoring.context, "notes", {})
