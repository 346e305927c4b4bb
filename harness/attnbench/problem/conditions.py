"""The conditions of a measurement."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from attnbench.errors import InputError, located
from attnbench.problem.parsers import choice

LOADS = ("rested", "sustained")
CACHES = ("cold", "warm")
LAUNCHES = ("eager", "graph")


@dataclass(frozen=True)
class Conditions:
    """Each field is a column, and part of a row's key. Times are ranked together only under equal conditions."""

    load: str
    cache: str
    launch: str = "eager"

    @classmethod
    def parse(cls, load: str, cache: str | None, launch: str, default_cache: str) -> "Conditions":
        """Makes the conditions from the options. `default_cache` is the device's."""
        with located("--load"):
            load = choice(*LOADS)(load)
        with located("--cache"):
            cache = choice(*CACHES)(cache or ("warm" if load == "sustained" else default_cache))
        with located("--launch"):
            launch = choice(*LAUNCHES)(launch)
        if (load, cache) == ("sustained", "cold"):
            raise InputError("--load sustained queues its calls back to back, so the cache is warm. Drop --cache cold.")
        return cls(load, cache, launch)

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Conditions":
        return cls(*(row[column] for column in COLUMNS))

    def __str__(self) -> str:
        return f"{self.load}, {self.cache} cache" + (", replayed as a graph" if self.launch == "graph" else "")

    @property
    def sustained(self) -> bool:
        return self.load == "sustained"

    @property
    def cold(self) -> bool:
        return self.cache == "cold"


COLUMNS = tuple(field.name for field in fields(Conditions))
