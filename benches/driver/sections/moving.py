"""Hand-off and moving: virtual threads beside a long computation, and on two workers."""

from collections.abc import Iterator

from ..chart import Panel
from ..load import cpu_ratio, under_load
from ..programs import FIB_STD, GO, MOVING, TOKIO, each
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case, by_contender
from .modes import measure as beside_40
from .workers import gain, on_two

SERVERS = {
    "virtual": FIB_STD("--virtual-threads"),
    "threads": FIB_STD,
    "tokio": TOKIO("fib"),
    "Go": GO("fib"),
}
ON_TWO = {"virtual": MOVING, "tokio": TOKIO, "Go": GO}
ROUND_TRIPS = each(ON_TWO, "round-trip-across")
GATED = {"virtual": MOVING("fib"), "plain": MOVING("plain-fib"), "recorded": MOVING("recorded-fib")}
CASES = [
    Case("beside-40", "1 beside 40", SERVERS, 5, beside_40),
    Case("uneven", "8 busy tasks that started on one worker", each(ON_TWO, "uneven"), 5, gain),
    Case("round-trip", "channel round trip", ROUND_TRIPS, 9, on_two),
    Case("gate", "fib, 64 connections", GATED, 41, under_load("fib", 64, 0.06)),
]


def tables(results: Results) -> Iterator[str]:
    headings = {"alone": "Alone, per second", "kept": "Rate kept", "worst": "Worst wait, ms"}
    yield by_contender(results, "beside-40", "Beside a 40", headings)
    yield by_case(results, "Speed of two workers against one", "gain", ["uneven"])
    yield by_case(results, "Nanoseconds, on two workers", "ns", ["round-trip"])
    yield by_case(results, "CPU per request, µs", "cpu_us", ["gate"])


def targets(results: Results) -> Iterator[Target]:
    worst, go = (results.series("beside-40", name, "worst") for name in ("virtual", "Go"))
    yield Target("worst wait beside a 40, ms", worst, at_most=30)
    yield Target("the same, against Go", worst / go, at_most=2)
    yield Target("rate kept", results.series("beside-40", "virtual", "kept"), at_least=0.5)
    spread = results.series("uneven", "virtual", "gain")
    yield Target("8 busy tasks, two workers against one", spread, at_least=1.8)
    ours, theirs = (results.series("round-trip", name, "ns") for name in ("virtual", "tokio"))
    yield Target("channel round trip, against tokio", ours / theirs, at_most=1)
    ratio = cpu_ratio(results, "gate", "virtual", "plain")
    yield Target("CPU of a request, against a plain task", ratio, at_most=1.03)
    rate = results.ratio("gate", "rate", "recorded", "plain")
    yield Target("rate while a timeline is recorded", rate, at_least=0.9)


def headlines(results: Results) -> Iterator[Headline]:
    worst = results.ratio("beside-40", "worst", "virtual")
    yield Headline("The worst wait beside a long computation, on virtual threads", "tokio", worst)


def panels(results: Results) -> Iterator[Panel]:
    bars = results.each("beside-40", ("virtual", "tokio", "Go", "threads"), "worst")
    yield Panel(3, "Worst wait behind CPU work", "milliseconds", bars)
