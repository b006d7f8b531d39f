"""Where many tasks meet, on one worker and on two: bursts, timers, locks, and channels with many ends."""

from collections.abc import Iterator
from functools import partial

from ..processes import BOTH_CORES, figures
from ..programs import TOKIO, WITHY, each
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, table

# For each job, its title, and its goals against tokio on one worker and on two.
JOBS = {
    "burst": ("A burst of 2,000 tasks", 1.2, 1.2),
    "timers": ("The lateness of 100,000 timers", 4, 4),
    "mutex-after-wait": ("A busy lock whose holder has waited", 1, 1),
    "select": ("A select among 16 channels", 1.2, 1.2),
    "broadcast": ("A broadcast to 1,000 tasks", 1.1, 2),
    "watch": ("A watch by 1,000 tasks", 1.1, 2),
}
WORKERS = {1: "one worker", 2: "two workers"}
CASES = [
    Case(
        f"{job}-{workers}",
        f"{title}, {WORKERS[workers]}",
        each({"withy": WITHY, "tokio": TOKIO}, job, workers),
        5 if job == "timers" else 9,
        partial(figures, cores=BOTH_CORES[:workers]),
    )
    for job, (title, *_) in JOBS.items()
    for workers in WORKERS
]


def tables(results: Results) -> Iterator[str]:
    columns = [(name, workers) for workers in WORKERS for name in ("withy", "tokio")]
    rows = [
        [title, *(results.series(f"{job}-{workers}", name, "ns").text() for name, workers in columns)]
        for job, (title, *_) in JOBS.items()
    ]
    yield table(["Nanoseconds", *(f"{name}, {WORKERS[workers]}" for name, workers in columns)], rows)


def targets(results: Results) -> Iterator[Target]:
    for case in results.cases:
        job, _, workers = case.name.rpartition("-")
        goal = JOBS[job][1] if workers == "1" else JOBS[job][2]
        yield Target(f"{case.title}, against tokio", results.ratio(case.name, "ns"), at_most=goal)


def headlines(results: Results) -> Iterator[Headline]:
    for case in results.cases:
        if case.name in ("burst-1", "timers-1", "select-1", "select-2", "broadcast-1", "broadcast-2"):
            yield Headline(case.title, "tokio", results.ratio(case.name, "ns"))
