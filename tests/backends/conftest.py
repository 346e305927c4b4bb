import pytest

from attnbench.runtime import authoring
from attnbench.runtime.frameworks import open_framework


@pytest.fixture
def on_torch(monkeypatch):
    """Lets a torch plugin prepare its kernels in this process."""
    monkeypatch.setattr(authoring.context, "framework", open_framework("torch", "cpu"))
    monkeypatch.setattr(authoring.context, "notes", {})
