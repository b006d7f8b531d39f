"""What a second worker gains, and what sharing between two workers costs."""

from ..processes import BOTH_CORES, figures
from ..programs import GO, TOKIO, WITHY, each
from ..rounds import Case
from ..tables import Target, by_case

CONTENDERS = {"withy": WITHY, "tokio": TOKIO, "Go": GO}


def on_two(program):
    return figures(program(2), BOTH_CORES)


def gain(program):
    return {"gain": figures(program(1), BOTH_CORES)["ns"] / on_two(program)["ns"]}


GAINS = [
    Case("equal", "1,000 equal tasks", each(CONTENDERS, "equal"), 7, gain),
    Case("uneven", "8 busy tasks that started on one worker", each(CONTENDERS, "uneven"), 3, gain),
]
COSTS = [
    Case("round-trip", "channel round trip", each(CONTENDERS, "round-trip-across"), 7, on_two),
    Case("stream", "a message in a stream", each(CONTENDERS, "stream"), 7, on_two),
    Case("mutex", "a lock that 8 tasks contend for", each(CONTENDERS, "mutex"), 7, on_two),
]
CASES = GAINS + COSTS


def tables(results):
    yield by_case(results, "Speed of two workers against one", "gain", [it.name for it in GAINS])
    yield by_case(results, "Nanoseconds, on two workers", "ns", [it.name for it in COSTS])


def targets(results):
    measured = results.series("equal", "withy", "gain")
    yield Target("1,000 equal tasks, two workers against one", measured, at_least=1.8)
