"""What a virtual thread costs, beside a plain task and a real thread."""

from collections.abc import Iterator

from ..load import under_load
from ..programs import THREADS, UNHOOKED, VIRTUAL, WITHY, Program
from ..rounds import Case, Results
from ..series import Series
from ..summary import Headline
from ..tables import Target, by_case, table


def contenders(job: str, *arguments: int) -> dict[str, Program]:
    return {
        "plain": WITHY(job, *arguments),
        "virtual": VIRTUAL(job, *arguments),
        "adopted": VIRTUAL(f"adopted-{job}", *arguments),
        "threads": THREADS(job, *arguments),
    }


SERVERS = {"adopted": VIRTUAL("adopted-tiny-http"), "threads": UNHOOKED("tiny-http")}
CASES = [
    Case("yield", "yield, 2 tasks", contenders("yield", 2), 9),
    Case("spawn", "spawn and join", contenders("spawn", 1), 9),
    Case("round-trip", "channel round trip", contenders("round-trip"), 9),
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
    yield by_case(results, "CPU per request, µs", "cpu_us", ["tiny-http"])


def targets(results: Results) -> Iterator[Target]:
    for name in "virtual", "adopted":
        ratio = results.series("spawn", name, "ns") / results.series("spawn", "threads", "ns")
        yield Target(f"{name}: spawn and join, against a thread", ratio, at_most=0.1)


def headlines(results: Results) -> Iterator[Headline]:
    spawn = results.ratio("spawn", "ns", "adopted", "threads")
    yield Headline("`thread::spawn` and join, on virtual threads", "threads", spawn)
    server = results.ratio("tiny-http", "cpu_us", "adopted", "threads")
    yield Headline("`tiny_http` with 5,000 clients, on virtual threads", "threads", server)
