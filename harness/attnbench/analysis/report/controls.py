"""What the page's controls offer."""

from typing import Any

from attnbench.analysis.answer.dimensions import in_order
from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.report.records import Records
from attnbench.operators.registry import PROPERTIES
from attnbench.problem import conditions
from attnbench.results.columns import cell
from attnbench.results.request_wording import requests_titles

_FIRST = ("scenario", "device", "framework", "backend", "operator", "dtype", "mask", "phase")
_HEADINGS = {"device": "GPU"}


def add_controls(summary: Summary, records: Records) -> list[dict[str, Any]]:
    """Returns a control for each column that varies.

    Each record gets the index of its value, under `at_` and the column's name.
    """
    frameworks = {row["backend"]: row["framework"] for row in summary.rows if row["framework"]}
    cases = list({row["case_id"]: row for row in summary.rows}.values())
    controls = []
    for name in dict.fromkeys([*_FIRST, *PROPERTIES, *conditions.COLUMNS]):
        if name == "framework":  # a row lacks it where the plugin was not loaded
            values = [frameworks.get(row["backend"]) for row in summary.rows]
        elif name in PROPERTIES and not _says_something(name, cases):
            continue
        else:
            values = [cell(row, name) for row in summary.rows]
        indices = {value: at for at, value in enumerate(sorted(set(values), key=lambda value: in_order((value,))))}
        if len(indices) > 1:
            for row, value in zip(summary.rows, values, strict=True):
                records.of(row)[f"at_{name}"] = indices[value]
            titles = requests_titles(indices) if name == "requests" else {}
            texts = {"values": list(map(_text, indices)), "titles": [titles.get(it) or _text(it) for it in indices]}
            controls.append({"name": name, "heading": _HEADINGS.get(name, name)} | texts)
    return controls


def _says_something(name: str, cases: list[Any]) -> bool:
    """Returns whether a property needs a control. One that only follows others, as kv_seq often does, needs none."""
    described = PROPERTIES[name]
    is_basic = described.always_in_id and not described.follows
    return is_basic or any(case[name] not in (None, described.default_given(case)) for case in cases)


def _text(value: object) -> str:
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
