"""Runs the contenders of each case in turn, round after round."""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .processes import Failed, figures
from .programs import Missing, Program
from .series import Series


@dataclass
class Case:
    """One comparison: a row of a table."""

    name: str  # for --cases
    title: str
    contenders: dict[str, Program]
    rounds: int
    measure: Callable[[Program], dict] = figures


class Results:
    """What one section measured."""

    def __init__(self, cases):
        self.cases = cases
        self.contenders = list(dict.fromkeys(name for case in cases for name in case.contenders))
        self.runs = defaultdict(dict)  # (case's name, contender) -> round -> figures
        self.gaps = {}  # (case's name, contender) -> "missing" or "failed"
        self.remarks = []
        self.failed = False

    def series(self, case, contender, figure):
        runs = self.runs[case, contender]
        values = {number: run[figure] for number, run in runs.items()}
        return Series(values, self.gaps.get((case, contender)))

    def ratio(self, case: str, figure: str, ours: str = "withy", theirs: str = "tokio") -> Series:
        return self.series(case, ours, figure) / self.series(case, theirs, figure)

    def each(self, case: str, contenders: Iterable[str], figure: str) -> dict[str, Series]:
        return {name: self.series(case, name, figure) for name in contenders}

    def attempt(self, case, contender, action):
        """Gives what `action` does with the contender's program, or records why there is nothing."""
        try:
            return action(case.contenders[contender])
        except Missing as cause:
            gap, remark = "missing", f"Missing: {cause}."
        except Failed as cause:
            gap, remark = "failed", f"A run of {contender} failed ({case.title}): {cause}"
            self.failed = True
        self.gaps[case.name, contender] = gap
        if remark not in self.remarks:
            self.remarks.append(remark)
            print(remark, file=sys.stderr)
        return None


def run(cases):
    """The machine's speed drifts, so rounds are short, and each is in a new order."""
    results = Results(cases)
    for case in cases:
        for contender in case.contenders:
            results.attempt(case, contender, Program.command)  # No build falls within a round.
    for number in range(max(case.rounds for case in cases)):
        for case in cases:
            if number < case.rounds:
                run_round(results, case, number)
    return results


def run_round(results, case, number):
    remaining = [name for name in case.contenders if (case.name, name) not in results.gaps]
    for contender in random.sample(remaining, len(remaining)):
        if measured := results.attempt(case, contender, case.measure):
            results.runs[case.name, contender][number] = measured
