"""A table of text and statistics, apart from any format."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isnan


@dataclass(frozen=True)
class Statistic:
    mean: float
    deviation: float | None = None
    """The sample standard deviation over seeds."""
    decimals: int = 1

    @classmethod
    def of(cls, values: Iterable[float | None], decimals: int = 1) -> "Statistic | None":
        """None unless every seed has the score, since the row states one count for all."""
        given = list(values)
        known = [float(value) for value in given if value is not None and not isnan(value)]
        if not known or len(known) < len(given):
            return None
        return cls(
            statistics.fmean(known), statistics.stdev(known) if known[1:] else None, decimals
        )

    def __str__(self) -> str:
        numbers = (self.mean, self.deviation)
        return " ± ".join(f"{n:z.{self.decimals}f}" for n in numbers if n is not None)


Cell = str | int | Statistic | None


@dataclass
class Table:
    title: str
    columns: list[tuple[str, str]]
    """Each column's group, which may be empty, and its name."""
    rows: list[list[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
