"""One figure over the rounds, and arithmetic that pairs two of them by round."""

import math
import operator
import statistics
from dataclasses import dataclass


@dataclass
class Series:
    values: dict[int, float]  # by round
    gap: str | None = None  # why there are no values, unless they were not asked for

    def __bool__(self):
        return bool(self.values)

    def __truediv__(self, other):
        return self.paired(operator.truediv, other)

    def __sub__(self, other):
        return self.paired(operator.sub, other)

    def paired(self, operation, other):
        rounds = self.values.keys() & other.values.keys()
        values = {number: operation(self.values[number], other.values[number]) for number in rounds}
        return Series(values, self.gap or other.gap)

    def scaled(self, factor):
        return Series({number: value * factor for number, value in self.values.items()}, self.gap)

    @property
    def median(self):
        return statistics.median(self.values.values())

    @property
    def margin(self):
        """Half the median's 95% confidence interval, by the sign test; or half the range, if there
        are too few rounds for that."""
        ordered = sorted(self.values.values())
        count, outside = len(ordered), 0
        while sum(math.comb(count, below) for below in range(outside + 2)) <= 0.025 * 2**count:
            outside += 1
        return (ordered[-1 - outside] - ordered[outside]) / 2

    def text(self, with_margin=False):
        if not self:
            return self.gap or ""
        size = abs(self.median)
        places = 0 if size >= 100 or isinstance(size, int) else 1 if size >= 10 else 2
        if not with_margin or len(self.values) == 1:
            return f"{self.median:z,.{places}f}"
        places += 0.5 <= size < 2  # A ratio near 1 is decided in the third place.
        return f"{self.median:z,.{places}f} ± {self.margin:,.{places}f}"
