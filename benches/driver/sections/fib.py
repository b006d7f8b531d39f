"""The fib demo on one worker, beside the floor and the peers."""

from ..chart import Panel
from ..load import against_the_floor, cpu_ratio, under_load
from ..programs import FIB, FLOOR, MONOIO, PEERS, TOKIO, each
from ..rounds import Case
from ..tables import Target, by_case

SERVERS = {"withy": FIB, "floor": FLOOR("fib"), **each(PEERS, "fib")}
TIMED = {"withy+timeout": FIB("--idle-timeout", 60), "tokio+timeout": TOKIO("fib-timeout", 60)}
CONTENDERS = SERVERS | {"monoio": MONOIO("fib"), "unbatched": FIB("--no-batch-io")} | TIMED


def connections(count, seconds, rounds):
    title = f"{count:,} connection{'s' * (count > 1)}"
    return Case(str(count), title, CONTENDERS, rounds, under_load("fib", count, seconds))


CASES = [
    connections(1, 0.06, 201),
    connections(64, 0.06, 41),
    connections(1000, 0.1, 101),
    connections(10_000, 0.3, 9),
]


def tables(results):
    yield by_case(results, "CPU per request, µs", "cpu_us")
    yield against_the_floor(results)
    yield by_case(results, "99th percentile, µs", "p99_us")


def targets(results):
    goals = ("64", "floor", 0.95), ("1", "monoio", 1), ("64", "monoio", 1), ("1000", "monoio", 1)
    for name, peer, goal in goals:
        title = f"{int(name):,} at once, against {peer}"
        ours, theirs = (results.series(name, it, "cpu_us") for it in ("withy", peer))
        yield Target(f"plain CPU, {title}", ours / theirs, at_most=goal)
        yield Target(f"CPU, {title}", cpu_ratio(results, name, "withy", peer), at_most=goal)
    for case in results.cases:
        for variant, note in ("", ""), ("+timeout", ", read timeout"):
            peer, goal = ("floor", 1.03) if case.name in ("1", "64") else ("tokio" + variant, 1)
            ratio = cpu_ratio(results, case.name, "withy" + variant, peer)
            yield Target(f"CPU, {case.title}{note}, against {peer}", ratio, at_most=goal)
    for case in results.cases:
        ours, theirs = (results.series(case.name, name, "p99_us") for name in ("withy", "tokio"))
        yield Target(f"99th percentile, {case.title}, against tokio", ours / theirs, at_most=1)


def panels(results):
    for place, case in enumerate(CASES, start=5):
        bars = {name: cpu_ratio(results, case.name, name, "floor") for name in ("withy", *PEERS)}
        yield Panel(place, f"fib, {case.title}", "CPU against bare epoll", bars)
