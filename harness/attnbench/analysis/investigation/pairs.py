"""The rows of two backends, paired case by case."""

import math
from dataclasses import dataclass

from attnbench.analysis.investigation.selection import gpu_name, spelling
from attnbench.analysis.ranking import ranked
from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row
from attnbench.results.standing import is_result, is_timed, latest, measured, time_of


@dataclass(frozen=True)
class Pair:
    a: Row
    b: Row
    passed_over: int  # other rows with the same keys

    def side(self, row: Row) -> str:
        """What a sentence calls the row, since a variant's name can fill a line."""
        return "A" if row is self.a else "B"

    @property
    def comparable(self) -> bool:
        return is_timed(self.a) and is_timed(self.b) and self.a["timer"] == self.b["timer"]

    @property
    def ratio(self) -> float:
        return time_of(self.a) / time_of(self.b)

    @property
    def queued_ratio(self) -> float | None:
        a, b = measured(self.a, "queued_ms"), measured(self.b, "queued_ms")
        return a / b if self.comparable and a and b else None

    @property
    def tied(self) -> bool:
        return ranked([self.a, self.b])[1][0] == 1

    @property
    def outcome(self) -> str:
        """Returns whether A is slower than B, faster or tied."""
        if not self.comparable:
            return "not comparable"
        return "tied" if self.tied else "slower" if self.ratio > 1 else "faster"


def conditions(row: Row) -> str:
    return f"{gpu_name(row)}, {Conditions.of(row)}"


def pair_up(a_rows: list[Row], b_rows: list[Row]) -> list[Pair]:
    """Pairs rows of the same case, kind of GPU and conditions. It prefers rows from the very same GPU."""
    a_name, b_name = spelling(a_rows[0]), spelling(b_rows[0])
    if a_name == b_name:
        raise InputError(f"A and B are both {a_name}. Name two backends, or compare two runs with `attnbench diff`.")
    a_cases, b_cases = (grouped(rows, lambda row: (row["case_id"], conditions(row))) for rows in (a_rows, b_rows))
    pairs = []
    for key in (key for key in a_cases if key in b_cases):
        a_units, b_units = (grouped(cases[key], unit) for cases in (a_cases, b_cases))
        together = [(a_units[found], b_units[found]) for found in a_units if found in b_units]
        together = [sides for sides in together if all(any(map(is_result, side)) for side in sides)]
        for sides in together or [(a_cases[key], b_cases[key])]:
            a, b = map(latest, sides)
            pairs.append(Pair(a, b, sum(map(len, sides)) - 2))
    if not pairs:
        raise InputError(
            f"{a_name} and {b_name} share no case on one kind of GPU, with one load and cache. "
            "Run both in one `attnbench compare`."
        )
    return pairs


def unit(row: Row) -> tuple[str | None, str | None]:
    return row["device_uuid"], row["driver"]


def most_telling(pairs: list[Pair]) -> Pair:
    """Returns the pair where A is furthest behind, or else furthest ahead, or else where the host times differ most."""

    def weight(pair: Pair) -> tuple[int, float]:
        place = ("not comparable", "tied", "faster", "slower").index(pair.outcome)
        if not pair.comparable:
            return place, is_timed(pair.a) + is_timed(pair.b)
        return place, abs(math.log((pair.tied and pair.queued_ratio) or pair.ratio))

    return max(pairs, key=weight)
