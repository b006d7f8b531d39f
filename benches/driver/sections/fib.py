"""The fib demo on one worker, beside the floor and the peers."""

from collections.abc import Iterator

from ..chart import Panel
from ..load import cpu_ratio, under_load
from ..programs import FIB, FLOOR, MONOIO, PEERS, TOKIO, each
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case

SERVERS = {"withy": FIB("--no-batch-io"), "floor": FLOOR("fib"), **each(PEERS, "fib")}
TIMED = {
    "withy+timeout": SERVERS["withy"]("--idle-timeout", 60),
    "tokio+timeout": TOKIO("fib-timeout", 60),
}
CONTENDERS = SERVERS | {"batched": FIB, "monoio": MONOIO("fib")} | TIMED


def connections(count, seconds, rounds):
    title = f"{count:,} connection{'s' * (count > 1)}"
    return Case(str(count), title, CONTENDERS, rounds, under_load("fib", count, seconds))


CASES = [
    connections(1, 0.06, 41),
    connections(64, 0.06, 41),
    connections(1000, 0.1, 21),
    connections(10_000, 0.3, 5),
]


def tables(results):
    yield by_case(results, "CPU per request, µs", "cpu_us")
    yield by_case(results, "99th percentile, µs", "p99_us")


def targets(results):
    for name in "1", "64", "1000":
        title = f"CPU, {int(name):,} at once, batched, against monoio"
        yield Target(title, cpu_ratio(results, name, "batched", "monoio"), at_most=1)
    for case in results.cases:
        for variant, note in ("", ""), ("+timeout", ", read timeout"):
            peer, goal = ("floor", 1.03) if case.name in ("1", "64") else ("tokio" + variant, 1)
            ratio = cpu_ratio(results, case.name, "withy" + variant, peer)
            yield Target(f"CPU, {case.title}{note}, against {peer}", ratio, at_most=goal)
    for case in results.cases:
        ours, theirs = (results.series(case.name, name, "p99_us") for name in ("withy", "tokio"))
        yield Target(f"99th percentile, {case.title}, against tokio", ours / theirs, at_most=1)


def headlines(results: Results) -> Iterator[Headline]:
    for case, work, ours, theirs, peer in (
        ("64", "A small request, 64 connections", "withy", "floor", "a bare epoll loop"),
        ("1000", "A small request, 1,000 connections", "withy", "tokio", "tokio"),
        ("1000", "A small request, 1,000 connections, batched", "batched", "tokio", "tokio"),
    ):
        yield Headline(work, peer, results.ratio(case, "cpu_us", ours, theirs))


def panels(results):
    bars = results.each("1000", ("withy", "tokio", "Go", "threads"), "cpu_us")
    yield Panel(2, "A request, 1,000 clients", "µs of CPU", bars)
