"""What a second worker gains, and what sharing between two workers costs."""

from collections.abc import Iterator

from ..processes import BOTH_CORES, figures, serving
from ..programs import GO, LOAD, TOKIO, WITHY, demo, each
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case, by_contender

CONTENDERS = {"withy": WITHY, "tokio": TOKIO, "Go": GO}


def on_two(program):
    return figures(program(2), BOTH_CORES)


def gain(program):
    return {"gain": figures(program(1), BOTH_CORES)["ns"] / on_two(program)["ns"]}


def serve_on_two(program):
    with serving(program, BOTH_CORES) as server:
        return figures(LOAD("fib", server.port, server.pid, 0.05, 0.2, 256), BOTH_CORES)


GAINS = [
    Case("equal", "1,000 equal tasks", each(CONTENDERS, "equal"), 7, gain),
    Case("uneven", "8 busy tasks that started on one worker", each(CONTENDERS, "uneven"), 3, gain),
]
COSTS = [
    Case("round-trip", "channel round trip", each(CONTENDERS, "round-trip-across"), 15, on_two),
    Case("spawn-one", "spawn and join", each(CONTENDERS, "spawn-one"), 9, on_two),
    Case("spawn-four", "the same, four at a time", each(CONTENDERS, "spawn-four"), 9, on_two),
    Case("stream", "a message in a stream", each(CONTENDERS, "stream"), 9, on_two),
    Case("mutex", "a lock that 8 tasks contend for", each(CONTENDERS, "mutex"), 9, on_two),
    Case("pool", "a trip to the pool", {"withy": WITHY("pool"), "tokio": TOKIO("pool")}, 9, on_two),
]
# With more workers than cores, none spins.
SLOW = {"withy": WITHY("slow-round-trip", 2), "no spinning": WITHY("slow-round-trip", 3)}
FUTILE = Case("futile", "a slow round trip", SLOW, 15, lambda it: figures(it, BOTH_CORES))
AGAINST_TOKIO = {"spawn-one": 2, "spawn-four": 1, "mutex": 1, "pool": 0.25}
SERVERS = {"withy": demo("fib", 2)("--no-batch-io"), "tokio": TOKIO("fib-across", 2), "Go": GO("fib-across", 2)}
CASES = [*GAINS, *COSTS, FUTILE, Case("fib", "fib", SERVERS, 15, serve_on_two)]


def tables(results):
    yield by_case(results, "Speed of two workers against one", "gain", [it.name for it in GAINS])
    yield by_case(results, "Nanoseconds, on two workers", "ns", [it.name for it in COSTS])
    headings = {"rate": "Requests per second", "cpu_us": "CPU, µs", "p99_us": "99th percentile, µs"}
    yield by_contender(results, "fib", "fib, 256 connections", headings)


def targets(results):
    measured = results.series("equal", "withy", "gain")
    yield Target("1,000 equal tasks, two workers against one", measured, at_least=1.8)
    for case in COSTS:
        if case.name in AGAINST_TOKIO:
            ours, theirs = (results.series(case.name, name, "ns") for name in ("withy", "tokio"))
            yield Target(f"{case.title}, against tokio", ours / theirs, AGAINST_TOKIO[case.name])
    ours, plain = (results.series("futile", name, "cpu_ns") for name in SLOW)
    yield Target("CPU where spinning cannot win, against none", ours / plain, at_most=1.05)


def headlines(results: Results) -> Iterator[Headline]:
    yield Headline("A spawn and join, two workers", "tokio", results.ratio("spawn-one", "ns"))
    yield Headline("A contended lock, two workers", "tokio", results.ratio("mutex", "ns"))
    yield Headline("A round trip between two workers", "tokio", results.ratio("round-trip", "ns"))
    uneven = results.ratio("uneven", "gain", "tokio", "withy")
    yield Headline("Busy plain tasks that all started on one of two workers", "tokio", uneven)
