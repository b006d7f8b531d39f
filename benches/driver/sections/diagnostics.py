"""What the diagnostics add to a switch: the default build, and one with them compiled out."""

from ..programs import WITHY, WITHY_WITHOUT_DIAGNOSTICS, each
from ..rounds import Case
from ..tables import Target, by_case

BUILDS = {"withy": WITHY, "no-diagnostics": WITHY_WITHOUT_DIAGNOSTICS}
CASES = [
    Case(f"yield-{tasks}", f"yield, {tasks:,} tasks", each(BUILDS, "yield", tasks), 15)
    for tasks in (2, 1000)
]


def tables(results):
    yield by_case(results, "Nanoseconds", "ns")


def targets(results):
    for case in results.cases:
        default, without = (results.series(case.name, name, "ns") for name in BUILDS)
        yield Target(f"{case.title}: nanoseconds added", default - without, at_most=3)
