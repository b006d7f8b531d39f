"""Other shapes of traffic: large messages, and connections that last for one request."""

from collections.abc import Iterator

from ..load import cpu_ratio, under_load
from ..programs import FLOOR, PEERS, WITHY, each
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case
from .fib import SERVERS

ECHO_SERVERS = each({"withy": WITHY, "floor": FLOOR, **PEERS}, "echo")
CASES = [
    Case("echo", "echo 64 KiB", ECHO_SERVERS, 21, under_load("echo", 16, 0.06)),
    Case("connect", "connect, ask once, close", SERVERS, 21, under_load("connect", 1, 0.06)),
]


def tables(results):
    yield by_case(results, "CPU per request, µs", "cpu_us")


def targets(results):
    for case in results.cases:
        ratio = cpu_ratio(results, case.name, "withy", "tokio")
        yield Target(f"CPU, {case.title}, against tokio", ratio, at_most=1)


def headlines(results: Results) -> Iterator[Headline]:
    yield Headline("A large message", "tokio", results.ratio("echo", "cpu_us"))
    yield Headline("A short connection", "tokio", results.ratio("connect", "cpu_us"))
