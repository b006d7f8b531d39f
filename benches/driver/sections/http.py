"""ab and wrk against a slow back end: the http_hello demo, and the same work on ten threads."""

import re

from ..processes import FIRST_CORE, SECOND_CORE, Failed, output, serving
from ..programs import HTTP_HELLO, THREADS, installed
from ..rounds import Case
from ..tables import Target, by_contender

AB = installed("ab")("-c", 100, "-n", 1000, "-k")
WRK = installed("wrk")("-t", 1, "-c", 100, "-d", 3)
SERVERS = {"withy": HTTP_HELLO("--delay-ms", 100), "threads": THREADS("http", 10, 100)}


def with_client(client, rate, failures):
    """Gives a way to measure a server. The patterns find the numbers in the client's report."""

    def measure(program):
        with serving(program, FIRST_CORE) as server:
            report = output(client(f"http://127.0.0.1:{server.port}/"), SECOND_CORE)
        if not (found := re.search(rate + r"\s+([\d.]+)", report)):
            raise Failed(f"the client's report has no {rate!r}")
        failed = sum(map(int, re.findall(rf"(?:{failures})\s+(\d+)", report)))
        return {"rate": float(found[1]), "failed": failed}

    return measure


WITH_AB = with_client(AB, "Requests per second:", "Failed requests:|Non-2xx responses:")
WITH_WRK = with_client(WRK, "Requests/sec:", "connect|read|write|timeout|3xx responses:")
CASES = [
    Case("ab", "ab -c 100 -n 1000 -k", SERVERS, 1, WITH_AB),
    Case("wrk", "wrk -t 1 -c 100 -d 3", SERVERS, 1, WITH_WRK),
]


def tables(results):
    for case in results.cases:
        headings = {"rate": "Requests per second", "failed": "Failed"}
        yield by_contender(results, case.name, f"`{case.title}`", headings)


def targets(results):
    for case in results.cases:
        ours, theirs = (results.series(case.name, name, "rate") for name in SERVERS)
        failed = results.series(case.name, "withy", "failed")
        yield Target(f"{case.name}: rate against 10 threads", ours / theirs, at_least=8)
        yield Target(f"{case.name}: failed requests", failed, at_most=0)
