"""What a switch, a spawn and a message cost on one worker."""

from ..chart import Panel
from ..programs import PEERS, WITHY, each
from ..rounds import Case
from ..tables import Target, by_case

CONTENDERS = {"withy": WITHY, **PEERS}
CASES = [
    Case("yield-2", "yield, 2 tasks", each(CONTENDERS, "yield", 2), 9),
    Case("yield-1000", "yield, 1,000 tasks", each(CONTENDERS, "yield", 1000), 9),
    Case("spawn-1", "spawn and join, singly", each(CONTENDERS, "spawn", 1), 15),
    Case("spawn-10000", "spawn and join, 10,000", each(CONTENDERS, "spawn", 10_000), 15),
    Case("round-trip", "channel round trip", each(CONTENDERS, "round-trip"), 15),
    Case("in-calls", "the same, waiting in a call", {"withy": WITHY("round-trip-in-calls")}, 15),
]
GOALS = {"yield-2": 0.65, "yield-1000": 0.9, "spawn-1": 0.6, "spawn-10000": 0.6, "round-trip": 0.9}


def tables(results):
    yield by_case(results, "Nanoseconds", "ns")


def targets(results):
    for case in results.cases:
        times = {name: results.series(case.name, name, "ns") for name in CONTENDERS}
        if case.name in GOALS and (peers := [name for name in PEERS if times[name]]):
            best = min(peers, key=lambda name: times[name].median)
            title = f"{case.title}, against {best}"
            yield Target(title, times["withy"] / times[best], at_most=GOALS[case.name])


def panels(results):
    for place, case in enumerate(case for case in CASES if case.name in GOALS):
        bars = {name: results.series(case.name, name, "ns") for name in CONTENDERS}
        yield Panel(place, case.title, "nanoseconds", bars)
