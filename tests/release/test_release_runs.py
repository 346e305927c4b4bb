"""The release's plugins and command lines give the rows that they gave."""

import json

import pytest
from released import FROZEN, PROPERTIES, RUNS, by_key, cells, within

# What depends neither on the machine nor on the harness's wording.
STABLE = (
    *PROPERTIES, "schema", "scenario", "status", "load", "cache", "seed", "timeout_s", "options", "plugin",
    "plugin_digest", "environment", "framework", "baseline", "shard", "shards", "shard_rows", "plan_digest",
)  # fmt: skip
OF_OK_ROWS = ("flops", "moved_bytes", "detail", "mask_path")
MEASURED = ("time_ms", "time_low_ms", "time_high_ms", "samples", "wall_ms", "setup_s", "error", "error_limit")


def repeat(project, name, code=0, columns=OF_OK_ROWS):
    now, then = project.compare(RUNS[name], code), cells(FROZEN / "results" / f"{name}.csv")
    assert by_key(now, STABLE) == by_key(then, STABLE), [row["reason"] for row in now]
    ok_now, ok_then = ([row for row in rows if row["status"] == "ok"] for rows in (now, then))
    assert by_key(ok_now, columns) == by_key(ok_then, columns)
    assert all(row[column] for row in ok_now for column in MEASURED)
    return now


@pytest.mark.parametrize("name", ["bare", "features", "options", "environments", "own-backward", "shard-2"])
def test_a_run_gives_the_same_rows(project, name):
    repeat(project, name)


def test_copies_of_the_built_in_backends_still_run(project):
    repeat(project, "frameworks", columns=["flops"])  # a sharper `same_as` may spare them a dense mask


def test_plugins_are_found_in_the_backends_folder_and_behind_entry_points(project):
    project.install_package()
    repeat(project, "found")


def test_each_ending_has_its_status_and_the_plugins_own_words(project):
    rows = {(row["backend"], row["variant"]): row for row in repeat(project, "statuses")}
    assert "déjà vu; said the plugin" in rows["moody", "how=declines"]["reason"]
    assert "déjà vu; said the plugin" in rows["moody", "how=declines-early"]["reason"]
    assert "a warning of the plugin's" in rows["moody", "how=right"]["warnings"]
    assert "put site/ on its path" in rows["lacking", "default"]["reason"]


def test_a_hung_kernel_times_out(project):
    assert [row["status"] for row in project.compare(RUNS["timeout"], code=1)] == ["timeout"]


def test_a_scenario_with_every_key_gives_the_same_rows_and_verdict(project):
    repeat(project, "every-key")
    now, then = (
        outline(json.loads((project / name).read_text()))
        for name in ("out.verdict.json", "results/every-key.verdict.json")
    )
    assert within(now, then) == then


def outline(value, key=None):
    """A verdict without its measurements and its wording."""
    if isinstance(value, dict):
        return {name: outline(item, name) for name, item in value.items()}
    if key == "notes":
        return type(value)
    if isinstance(value, list):
        return [outline(item) for item in value]
    return type(value) if isinstance(value, float) or key in ("gate", "case") else value
