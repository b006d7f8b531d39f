"""axum on virtual threads and on tokio: a plain route, and one that queries PostgreSQL."""

from collections.abc import Iterator

from ..postgres import database
from ..programs import HTTP_ON_TOKIO, HTTP_ON_WITHY, Program
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case
from ..wrk import under_wrk

GREETERS = {"async": HTTP_ON_WITHY("axum", "virtual"), "tokio": HTTP_ON_TOKIO("axum")}
QUERIERS = {
    "blocking": HTTP_ON_WITHY("blocking-query", "virtual"),
    "async": HTTP_ON_WITHY("async-query", "virtual"),
    "tokio": HTTP_ON_TOKIO("async-query"),
}


def query(connections: int) -> Case:
    def measure(program: Program) -> dict[str, float]:
        with database() as address:
            return under_wrk(connections)(program(address))

    return Case(f"query-{connections}", f"A query, {connections} clients", QUERIERS, 5, measure)


CASES = [query(4), query(64), Case("route", "A plain route, 64 clients", GREETERS, 9, under_wrk(64))]


def tables(results: Results) -> Iterator[str]:
    yield by_case(results, "CPU for a request, µs", "cpu_us")
    yield by_case(results, "99th percentile, µs", "p99_us")


def targets(results: Results) -> Iterator[Target]:
    yield Target("route: CPU against tokio", results.ratio("route", "cpu_us", "async"), at_most=1)
    for case in "query-4", "query-64":
        for driver in "blocking", "async":
            for figure, title, goal in ("cpu_us", "CPU", 1.1), ("p99_us", "99th percentile", 1.5):
                ratio = results.ratio(case, figure, driver)
                yield Target(f"{case}, {driver}: {title} against tokio", ratio, at_most=goal)


def headlines(results: Results) -> Iterator[Headline]:
    yield Headline("A route of axum's", "tokio", results.ratio("route", "cpu_us", "async"))
    for driver in "blocking", "async":
        cost = results.ratio("query-64", "cpu_us", driver)
        yield Headline(f"A route that queries PostgreSQL, {driver} driver", "tokio", cost)
