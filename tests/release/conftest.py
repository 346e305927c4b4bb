import pytest
from released import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The test's own process moves into it too, for the Python API."""
    project = Project(tmp_path)
    monkeypatch.chdir(project.folder)
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    return project
