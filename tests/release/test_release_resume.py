"""`--resume` finishes a file that the release began."""

import pytest
from released import RUNS, TINY, Project, by_key, cells, write_cells

MACHINE = ("device", "driver")


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    """A row of this machine."""
    (row,) = Project(tmp_path_factory.mktemp("here")).compare(f"--backend plugins/bare.py {TINY}")
    return row


def moved_here(project, name, here):
    """Resuming rightly refuses another processor or NumPy. Only those cells change, and never an id or a digest."""
    rows = cells(project / f"results/{name}.csv")
    machine = {column: here[column] for column in MACHINE}
    return [row | machine | {"versions": row["versions"] and here["versions"]} for row in rows]


def resume(project, begun, arguments):
    write_cells(project / "out.csv", begun)
    return project.compare(f"{arguments} --resume")


def assert_kept(now, kept):
    """Equal times and dates show that a row was not measured again."""
    then = by_key(kept, kept[0])
    assert {key: row for key, row in by_key(now, kept[0]).items() if key in then} == then


@pytest.mark.parametrize("name", ["every-key", "options", "shard-2"])
def test_only_the_missing_row_runs(project, here, name):
    whole = moved_here(project, name, here)
    now = resume(project, whole[:-1], RUNS[name])
    assert by_key(now, ["status"]) == by_key(whole, ["status"])
    assert_kept(now, whole[:-1])


@pytest.mark.parametrize("name", ["statuses", "environments"])
def test_failed_rows_stay_and_unavailable_ones_run_again(project, here, name):
    whole = moved_here(project, name, here)
    project.install_package()
    now = resume(project, whole, RUNS[name])
    assert len(now) == len(whole)
    assert_kept(now, [row for row in whole if row["status"] != "unavailable"])
    assert [row["status"] for row in now if row["backend"] == "lacking"] == ["ok"]


def test_an_edited_plugin_is_refused(project, here):
    write_cells(project / "out.csv", begun := moved_here(project, "shard-2", here)[:-1])
    with (project / "plugins/plain.py").open("a") as file:
        file.write("EDITED = True\n")
    assert project.compare(f"{RUNS['shard-2']} --resume", code=2) == begun
