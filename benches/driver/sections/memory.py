"""What a parked task costs, and how much of it goes back to the system."""

from collections.abc import Iterator

from ..chart import Panel
from ..processes import figures
from ..programs import GO, MAY, THREADS, TOKIO, VIRTUAL, WITHY
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_contender

MILLION = 1_000_000
CONTENDERS = {
    "withy": WITHY("park", MILLION),
    "withy+64KiB": WITHY("park-small", MILLION),
    "withy, once deep": WITHY("park-deep", 10_000),
    "virtual": VIRTUAL("park", 100_000),
    "adopted": VIRTUAL("adopted-park", 100_000),
    "tokio": TOKIO("park", MILLION),
    # A process may have 65,530 mappings by default. may takes two for each task, and a thread four.
    "may": MAY("park", 30_000),
    "Go": GO("park", MILLION),
    "threads": THREADS("park", 15_000),
}


def measure(program):
    measured = figures(program)
    return measured | {"percent": 100 * measured["returned"]}


CASES = [Case("parked", "parked tasks", CONTENDERS, 1, measure)]


def tables(results):
    headings = {"tasks": "Tasks", "bytes": "Bytes each", "percent": "Returned, %"}
    yield by_contender(results, "parked", "Parked", headings)


def targets(results):
    for name, stacks, goal in ("withy", "default", 7000), ("withy+64KiB", "64 KiB", 5200):
        size, returned = (results.series("parked", name, it) for it in ("bytes", "percent"))
        yield Target(f"bytes each, {stacks} stacks", size, at_most=goal)
        yield Target(f"% returned, {stacks} stacks", returned, at_least=90)
    for name, goal in ("withy, once deep", 12_288), ("virtual", 16_384), ("adopted", 16_384):
        yield Target(f"bytes each, {name}", results.series("parked", name, "bytes"), at_most=goal)


def headlines(results: Results) -> Iterator[Headline]:
    yield Headline("A parked task's memory", "tokio", results.ratio("parked", "bytes"))


def panels(results):
    bars = results.each("parked", ("withy", "virtual", "tokio", "Go"), "bytes")
    yield Panel(7, "A parked task", "bytes", bars)
