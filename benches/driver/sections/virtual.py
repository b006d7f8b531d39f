"""What a virtual thread costs, beside a plain task and a real thread."""

from collections.abc import Iterator

from ..load import cpu_ratio, under_load
from ..programs import THREADS, UNHOOKED, VIRTUAL, WITHY, Program
from ..rounds import Case, Results
from ..series import Series
from ..tables import Target, by_case, table


def contenders(job: str, *arguments: int) -> dict[str, Program]:
    return {
        "plain": WITHY(job, *arguments),
        "virtual": VIRTUAL(job, *arguments),
        "adopted": VIRTUAL(f"adopted-{job}", *arguments),
        "threads": THREADS(job, *arguments),
    }


# A process may have 65,530 mappings by default, and a thread takes four.
PARKED = contenders("park", 100_000) | {"threads": THREADS("park", 15_000)}
SERVERS = {"adopted": VIRTUAL("adopted-tiny-http"), "threads": UNHOOKED("tiny-http")}
CASES = [
    Case("yield", "yield, 2 tasks", contenders("yield", 2), 9),
    Case("spawn", "spawn and join", contenders("spawn", 1), 9),
    Case("round-trip", "channel round trip", contenders("round-trip"), 9),
    Case("parked", "100,000 parked (threads: 15,000)", PARKED, 1),
    Case("tiny-http", "tiny_http, 5,000 clients", SERVERS, 5, under_load("tiny-http", 5000, 1)),
]


def tables(results: Results) -> Iterator[str]:
    def ns(case: str, name: str) -> Series:
        return results.series(case, name, "ns")

    names = ["virtual", "adopted", "threads"]
    times = [
        [case.title, *((ns(case.name, name) / ns(case.name, "plain")).text() for name in names)]
        for case in results.cases
        if case.name in ("yield", "spawn", "round-trip")
    ]
    yield table(["Time, as a multiple of a plain task's", *names], times)
    yield by_case(results, "Bytes each", "bytes", ["parked"])
    yield by_case(results, "CPU per request, µs", "cpu_us", ["tiny-http"])


def targets(results: Results) -> Iterator[Target]:
    for name in "virtual", "adopted":
        yield Target(f"{name}: bytes each", results.series("parked", name, "bytes"), at_most=16_384)
        ratio = results.series("spawn", name, "ns") / results.series("spawn", "threads", "ns")
        yield Target(f"{name}: spawn and join, against a thread", ratio, at_most=0.1)
    ratio = results.series("yield", "virtual", "ns") / results.series("yield", "plain", "ns")
    yield Target("virtual: yield, against a plain task", ratio, at_most=2)
    ours, theirs = (results.series("tiny-http", name, "cpu_us") for name in SERVERS)
    yield Target("tiny_http: plain CPU, against threads", ours / theirs, at_most=0.8)
    ratio = cpu_ratio(results, "tiny-http", "adopted", "threads")
    yield Target("tiny_http: the same, scaled by the load's CPU", ratio, at_most=0.8)
