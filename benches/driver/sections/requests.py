"""The CPU that a small HTTP request takes under wrk: withy-http, hyper on tokio, and Go's net/http."""

import re
import resource
from collections.abc import Callable, Iterator
from pathlib import Path

from ..load import cpu_ratio
from ..processes import FIRST_CORE, Failed, output, serving
from ..programs import GO, Program, binary, installed
from ..rounds import Case, Results
from ..tables import Target, by_case

WRK = installed("wrk")("--threads", 1, "--connections", 64, "--duration", 1)
WITHY = binary("http", "http-on-withy")
SERVERS = {
    "withy": WITHY("false"),
    "batched": WITHY("true"),
    "tokio": binary("http", "http-on-tokio"),
    "Go": GO("http"),
}
BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language": "en-GB,en;q=0.5",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Referer": "http://localhost/index.html",
    "Cookie": "session=0123456789abcdef0123456789abcdef; theme=dark",
    "Upgrade-Insecure-Requests": "1",
    "Sec-Fetch-Dest": "document",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-User": "?1",
    "Priority": "u=0, i",
}


def cpu_of_process(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def under_wrk(headers: dict[str, str]) -> Callable[[Program], dict[str, float]]:
    """Gives a way to measure a server, which shares its core with wrk as in `under_load`."""
    client = WRK(*(f"--header={name}: {value}" for name, value in headers.items()))

    def measure(program: Program) -> dict[str, float]:
        with serving(program, FIRST_CORE) as server:
            server_before, load_before = cpu_of_process(server.pid), cpu_of_ended_children()
            report = output(client(f"http://127.0.0.1:{server.port}/"), FIRST_CORE)
            cpu = cpu_of_process(server.pid) - server_before
            load_cpu = cpu_of_ended_children() - load_before
        count = re.search(r"([1-9]\d*) requests in", report)
        if not count or re.search("Socket errors|Non-2xx", report):
            raise Failed(f"wrk reports: {report}")
        return {"cpu_us": cpu * 1e6 / int(count[1]), "cpu_per_load_cpu": cpu / load_cpu}

    return measure


CASES = [
    Case("bare", "A bare request", SERVERS, 15, under_wrk({})),
    Case("headers", "Twelve more headers", SERVERS, 15, under_wrk(BROWSER)),
]


def tables(results: Results) -> Iterator[str]:
    yield by_case(results, "CPU for a request, µs", "cpu_us")


def targets(results: Results) -> Iterator[Target]:
    for case in results.cases:
        ours, theirs = (results.series(case.name, name, "cpu_us") for name in ("withy", "tokio"))
        yield Target(f"{case.title}: CPU against tokio", ours / theirs, at_most=1.05)
        scaled = cpu_ratio(results, case.name, "withy", "tokio")
        yield Target(f"{case.title}: the same, scaled by wrk's CPU", scaled, at_most=1.05)
        batched = results.series(case.name, "batched", "cpu_us")
        yield Target(f"{case.title}, batched: CPU against tokio", batched / theirs, at_most=1.05)
