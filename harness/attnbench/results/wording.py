"""How cases, backends and figures are written for people."""

from typing import Any

from attnbench.operators.registry import PROPERTIES, operator_in
from attnbench.problem.definitions import Values
from attnbench.problem.properties import LENGTHS
from attnbench.results.columns import Row, split_list
from attnbench.results.request_wording import requests_title
from attnbench.results.standing import is_timed

UNSTEADY_WALL = "unsteady wall_ms"
_CLOCKS = {"cupti": "device time", "host": "host time"}
_PHRASES = {
    "requests": "{}",
    "kv_seq": "KV length {}",
    "page_size": "page size {}",
    "head_dim": "head dim {}",
    "value_dim": "value dim {}",
}
_HEADS = {"kv_heads": "KV head", "qk_heads": "query/key head"}


def label(backend: str, variant: str) -> str:
    return backend if variant == "default" else f"{backend} [{variant}]"


def row_label(row: Row) -> str:
    return label(row["backend"], row["variant"])


def row_labels(rows: list[Row]) -> list[str]:
    """Returns the distinct labels, in the order of the rows."""
    return list(dict.fromkeys(map(row_label, rows)))


def case_title(case: Values) -> str:
    """Returns the title of a case, given a row or the case's properties."""
    return describe(notable(case) | {"requests": case["requests"] and requests_title(case["requests"])})


def notable(case: Values) -> dict[str, Any]:
    """Returns each property's value, or None if it need not be shown because it is optional and at its default."""
    said = LENGTHS if case["requests"] else ()
    return dict.fromkeys(PROPERTIES) | {
        name: case[name] if (one.always_in_id and not one.follows) or case[name] != one.default_given(case) else None
        for name, one in ((one.name, one) for one in operator_in(case).properties)
        if name not in said
    }


def describe(values: Values) -> str:
    """The value of `requests` is already in words, since those depend on the cases beside it."""
    nouns = _HEADS | {
        "heads": "query head" if values.get("kv_heads") else "value head" if values.get("qk_heads") else "head"
    }
    names = [name for name, value in values.items() if value is not None]
    if "heads" in names and "qk_heads" in names:
        names.insert(names.index("heads"), names.pop(names.index("qk_heads")))
    return ", ".join(
        count_of(value, nouns[name]) if name in nouns and isinstance(value, int) else _phrase(name, value)
        for name in names
        for value in [values[name]]
    )


def _phrase(name: str, value: Any) -> str:
    usual = name if value is True else f"{name} {{}}"
    template = _PHRASES.get(name) or (PROPERTIES[name].label if name in PROPERTIES else "")
    return (template or usual).format(f"{value:g}" if isinstance(value, float) else value)


def on_devices(rows: list[Row], among: list[Row]) -> str:
    """Names the GPUs of these rows, if there is more than one `among` all rows."""
    own, every = (list(dict.fromkeys(row["device"] for row in some if row["device"])) for some in (rows, among))
    return f" on {few(own)}" if own and len(every) > 1 else ""


def clock_name(timer: str) -> str:
    return _CLOCKS.get(timer, timer)


def figure(value: float | None, digits: int = 3) -> str:
    """Formats a number to significant digits, without an exponent for large ones."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}"


def time_or_status(row: Row) -> str:
    return figure(row["time_ms"], 4) if is_timed(row) else row["status"]


def rank_warnings(row: Row) -> list[str]:
    """Returns the warnings that affect the row's rank. The one about `wall_ms` is shown only next to that figure."""
    return [text for text in split_list(row["warnings"]) if not text.startswith(UNSTEADY_WALL)]


def warning_names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(text.partition(":")[0] for row in rows for text in rank_warnings(row)))


def few(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
