"""What a switch, a spawn and a message cost on one worker."""

from collections.abc import Iterator

from ..chart import Panel
from ..programs import PEERS, WITHY, each
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case

CONTENDERS = {"withy": WITHY, **PEERS}
GENERATORS = {"withy": WITHY("generator"), "corosensei": WITHY("bare-generator")}
CASES = [
    Case("yield-2", "yield, 2 tasks", each(CONTENDERS, "yield", 2), 9),
    Case("yield-1000", "yield, 1,000 tasks", each(CONTENDERS, "yield", 1000), 9),
    Case("spawn-1", "spawn and join, singly", each(CONTENDERS, "spawn", 1), 15),
    Case("spawn-10000", "spawn and join, 10,000", each(CONTENDERS, "spawn", 10_000), 15),
    Case("round-trip", "channel round trip", each(CONTENDERS, "round-trip"), 15),
    Case("in-calls", "the same, waiting in a call", {"withy": WITHY("round-trip-in-calls")}, 15),
    Case("generator", "a generator's item", GENERATORS, 9),
]
GOALS = dict.fromkeys(["yield-2", "yield-1000", "spawn-1", "spawn-10000", "round-trip"], 0.5)


def tables(results):
    yield by_case(results, "Nanoseconds", "ns")


def targets(results):
    for case in results.cases:
        times = {name: results.series(case.name, name, "ns") for name in CONTENDERS}
        if case.name in GOALS and (peers := [name for name in PEERS if times[name]]):
            best = min(peers, key=lambda name: times[name].median)
            title = f"{case.title}, against {best}"
            yield Target(title, times["withy"] / times[best], at_most=GOALS[case.name])


def headlines(results: Results) -> Iterator[Headline]:
    yield Headline("A yield", "tokio", results.ratio("yield-1000", "ns"))
    yield Headline("A spawn and join", "tokio", results.ratio("spawn-1", "ns"))
    yield Headline("A channel round trip", "tokio", results.ratio("round-trip", "ns"))


def panels(results):
    for place, case, title in (4, "spawn-1", "A spawn and join"), (5, "round-trip", "A channel round trip"):
        bars = results.each(case, ("withy", "tokio", "Go", "threads"), "ns")
        yield Panel(place, title, "nanoseconds", bars)
