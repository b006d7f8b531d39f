"""Results as Markdown tables, padded so that they also read well in a terminal."""

from dataclasses import dataclass

from .series import Series

MISSED = "**missed**"


def table(heading, rows, left_aligned=1):
    """Leaves out the rows and the columns that have nothing but their names."""
    rows = [row for row in rows if any(row[1:])]
    if not rows:
        return ""
    columns = [column for column in zip(heading, *rows) if any(column[1:])]
    padded = []
    for index, column in enumerate(columns):
        width = max(4, *map(len, column))
        is_left = index < left_aligned
        name, *cells = (cell.ljust(width) if is_left else cell.rjust(width) for cell in column)
        padded.append([name, "-" * (width - 1) + ("-" if is_left else ":"), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded))


def by_case(results, title, figure, cases=None):
    """One figure, with a row for each case and a column for each contender."""
    rows = [
        [
            case.title,
            *(results.series(case.name, name, figure).text() for name in results.contenders),
        ]
        for case in results.cases
        if cases is None or case.name in cases
    ]
    return table([title, *results.contenders], rows)


def by_contender(results, case, title, headings):
    """One case, with a row for each contender and a column for each figure in `headings`."""
    rows = [
        [name, *(results.series(case, name, figure).text() for figure in headings)]
        for name in results.contenders
    ]
    return table([title, *headings.values()], rows)


@dataclass
class Target:
    title: str
    measured: Series
    at_most: float | None = None
    at_least: float | None = None

    @property
    def goal(self):
        return f"≥ {self.at_least:,}" if self.at_most is None else f"≤ {self.at_most:,}"

    @property
    def verdict(self):
        if not self.measured:
            return "not measured"
        median = self.measured.median
        met = median >= self.at_least if self.at_most is None else median <= self.at_most
        return "met" if met else MISSED


def verdicts(targets):
    rows = [
        [target.title, target.measured.text(with_margin=True), target.goal, target.verdict]
        for target in targets
        if target.measured or target.measured.gap
    ]
    return table(["Target", "Measured", "Goal", "Result"], rows)
