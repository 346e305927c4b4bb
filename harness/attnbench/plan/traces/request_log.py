"""Reads a log of requests, as Azure, BurstGPT and Mooncake publish them."""

import csv
import json
from typing import IO, Any, NamedTuple

from attnbench.errors import InputError, shortened
from attnbench.problem.requests import LONGEST_SEQUENCE
from attnbench.results.spreadsheets.table import squash

_COLUMNS = {
    "time": ("timestamp",),
    "prompt": ("contexttokens", "requesttokens", "inputlength"),
    "output": ("generatedtokens", "responsetokens", "outputlength"),
}
_FORMATS = (
    "A log needs the columns TIMESTAMP, ContextTokens and GeneratedTokens (Azure), or Timestamp, Request tokens and "
    "Response tokens (BurstGPT), or JSON lines with timestamp, input_length and output_length (Mooncake)."
)


class RequestLog(NamedTuple):
    """NumPy arrays, in the order of arrival."""

    arrival_s: Any
    prompts: Any
    outputs: Any
    failed: int  # requests without a prompt or an output, which are left out


def read_log(file: IO[str]) -> RequestLog:
    import pandas as pd

    first = file.readline(1 << 20)
    file.seek(0)
    is_json = first.lstrip().startswith("{")
    try:
        names = list(json.loads(first)) if is_json else []
        separator = max(",;\t", key=first.count)
        names = _chosen(names or next(csv.reader([first], delimiter=separator), []))
        if is_json:
            records = map(json.loads, filter(str.strip, file))
            table = pd.DataFrame([[record.get(name) for name in names] for record in records], columns=names)
        else:
            decimal = "," if separator == ";" else "."
            table = pd.read_csv(file, sep=separator, usecols=names, decimal=decimal, index_col=False, low_memory=False)
    except (ValueError, AttributeError, csv.Error) as error:
        raise InputError(f"it cannot be read: {shortened(str(error), 120)}. {_FORMATS}") from None
    times, prompts, outputs = (table.dropna(how="all")[name] for name in names)
    seconds = _seconds(times) / (1000 if squash(names[1]) == "inputlength" and times.dtype.kind in "if" else 1)
    prompts, outputs = (_tokens(column) for column in (prompts, outputs))
    if not (served := (prompts > 0) & (outputs > 0)).any():
        raise InputError("it has no request with a prompt and an output. Give a log that has some.")
    order = seconds[served].argsort(kind="stable")
    arrivals = seconds[served][order]
    return RequestLog(arrivals - arrivals[0], prompts[served][order], outputs[served][order], int((~served).sum()))


def _chosen(header: list[str]) -> list[str]:
    found = [next((name for name in header if squash(name) in known), None) for known in _COLUMNS.values()]
    if None in found:
        raise InputError(f"it is neither a profiler trace nor a log of requests. {_FORMATS}")
    return [name for name in found if name]


def _seconds(column: Any) -> Any:
    import pandas as pd

    if pd.to_numeric(column.head(1), errors="coerce").notna().all():
        seconds = pd.to_numeric(column, errors="coerce")
    else:
        dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        seconds = (dates - dates.min()).dt.total_seconds()
    _require(seconds.abs() < 1e15, column, "a number, or a time such as 2023-11-16 18:17:03.97")
    return seconds.to_numpy(float)


def _tokens(column: Any) -> Any:
    import pandas as pd

    numbers = pd.to_numeric(column, errors="coerce")
    most = LONGEST_SEQUENCE // 2
    _require(numbers.between(0, most) & (numbers % 1 == 0), column, f"a whole number from 0 to {most}")
    return numbers.to_numpy(int)


def _require(is_valid: Any, column: Any, wanted: str) -> None:
    if not is_valid.all():
        index = is_valid.idxmin()
        given = shortened(str(column[index]), 40)
        raise InputError(f"request {index + 1:,} has {given!r} as its {column.name}. Make that {wanted}.")
