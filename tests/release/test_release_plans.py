"""Stored scenarios, shape lists and model configs give the same cases, ids and variants."""

import pytest
from released import PROPERTIES, cells, frozen

import attnbench

PLANS = frozen("plans")


@pytest.mark.parametrize("name", PLANS)
def test_a_stored_plan_gives_the_same_rows(project, name):
    then = PLANS[name]
    table = attnbench.compare(**then["arguments"], device="cpu", out="out.csv")
    cases, variants = summary(project, table)
    assert cases == then["cases"]
    assert variants == then["variants"]
    assert len(table) == len(cases) * len(variants)


def summary(project, table):
    rows = cells(project / table.attrs["path"])
    cases = {row["case_id"]: ",".join(row[name] for name in PROPERTIES) for row in rows}
    return cases, {f"{row['backend']}:{row['variant']}": row["options"] for row in rows}


def test_a_custom_masks_id_follows_its_code_and_not_its_place(project):
    (project / "masks").rename(project / "moved")
    with (project / "moved/rules.py").open("a") as file:
        file.write("# A comment is no code.\n")
    (case_id,) = attnbench.compare(
        "plugins/cuda_only.py", mask="custom:moved/rules.py:every_other", device="cpu"
    ).case_id
    assert "rules.py:every_other" in PLANS["ids"]["cases"][case_id]
