"""The manual's table of wins and losses, in which each section has rows of its own."""

from collections.abc import Iterable
from dataclasses import dataclass

from .series import Series
from .tables import table

HEADING = ["Work", "Against", "Cost", "Result"]
LEVEL = 0.05  # A cost this near the peer's counts as the same.


@dataclass
class Headline:
    work: str
    peer: str
    cost: Series  # withy's, over the peer's

    def row(self) -> list[str]:
        cost = self.cost.median
        result = "wins" if cost < 1 - LEVEL else "**loses**" if cost > 1 + LEVEL else "level"
        return [self.work, self.peer, self.cost.text(), result]


def merged(old_table: str, headlines: Iterable[Headline]) -> str:
    """The table with these rows in place of those for the same work, cheapest first."""
    old = [[cell.strip() for cell in line.split("|")[1:-1]] for line in old_table.splitlines()[2:]]
    rows = {row[0]: row for row in [*old, *(it.row() for it in headlines if it.cost)]}
    return table(HEADING, sorted(rows.values(), key=lambda row: float(row[2].replace(",", ""))), 2)
