"""Other shapes of traffic: large messages, and connections that last for one request."""

from ..load import against_the_floor, cpu_ratio, under_load
from ..programs import FLOOR, PEERS, WITHY, each
from ..rounds import Case
from ..tables import Target, by_case
from .fib import SERVERS

ECHO_SERVERS = each({"withy": WITHY, "floor": FLOOR, **PEERS}, "echo")
CASES = [
    Case("echo", "echo 64 KiB", ECHO_SERVERS, 61, under_load("echo", 16, 0.06)),
    Case("connect", "connect, ask once, close", SERVERS, 61, under_load("connect", 1, 0.06)),
]


def tables(results):
    yield by_case(results, "CPU per request, µs", "cpu_us")
    yield against_the_floor(results)


def targets(results):
    for case in results.cases:
        ratio = cpu_ratio(results, case.name, "withy", "tokio")
        yield Target(f"CPU, {case.title}, against tokio", ratio, at_most=1)
