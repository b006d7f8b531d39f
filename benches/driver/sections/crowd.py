"""Instructions for a wake, a timer and a cancel, among a thousand tasks and among a million."""

from ..processes import figures
from ..programs import COUNT_STEPS, WITHY
from ..rounds import Case
from ..tables import Target, table

# As in withy/src/crowd.rs.
PROBES = 100
STRETCHES = ("wake a task", "wake a task, which sets a timer", "cancel a sleeping task")


def count(program):
    totals = figures(COUNT_STEPS(*program.command()))
    return {name: total / PROBES for name, total in zip(STRETCHES, totals, strict=True)}


CASES = [
    Case(str(tasks), f"{tasks:,} tasks", {"withy": WITHY("crowd", tasks)}, 1, count)
    for tasks in (1000, 1_000_000)
]


def tables(results):
    rows = [
        [stretch, *(results.series(case.name, "withy", stretch).text() for case in CASES)]
        for stretch in STRETCHES
    ]
    yield table(["Instructions", *(case.title for case in CASES)], rows)


def targets(results):
    for stretch in STRETCHES:
        few, many = (results.series(case.name, "withy", stretch) for case in CASES)
        # The logarithm of a million is twice that of a thousand.
        yield Target(f"{stretch}: a million against a thousand", many / few, at_most=2)
