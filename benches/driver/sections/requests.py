"""What a small HTTP request and an idle connection cost: withy, hyper on tokio, and Go's net/http."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from ..chart import Panel
from ..processes import FIRST_CORE, PATIENCE, Failed, serving
from ..programs import GO, HTTP_ON_TOKIO, HTTP_ON_WITHY, Program
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case
from ..wrk import under_wrk

SERVERS = {
    "withy": HTTP_ON_WITHY("greet", "plain"),
    "virtual": HTTP_ON_WITHY("greet", "virtual"),
    "batched": HTTP_ON_WITHY("greet", "batched"),
    "tokio": HTTP_ON_TOKIO("greet"),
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
IDLE_CONNECTIONS, IDLE_SECONDS = 9000, 3


def footprint(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"^Vm(?:RSS|PTE):\s*(\d+)", status, re.MULTILINE)))


def idle(program: Program) -> dict[str, float]:
    with serving(program, FIRST_CORE) as server, ExitStack() as clients:

        def ask_and_stay() -> None:
            client = clients.enter_context(closing(HTTPConnection("127.0.0.1", server.port, PATIENCE)))
            client.request("GET", "/")
            if (reply := client.getresponse().read()) != b"Hello, world!\n":
                raise Failed(f"the reply was {reply!r}")

        ask_and_stay()
        before = footprint(server.pid)
        for _ in range(IDLE_CONNECTIONS):
            ask_and_stay()
        time.sleep(IDLE_SECONDS)
        return {"bytes": (footprint(server.pid) - before) / IDLE_CONNECTIONS}


PIPELINERS = SERVERS | {"tokio": HTTP_ON_TOKIO("greet-pipelined")}
CASES = [
    Case("bare", "A bare request", SERVERS, 9, under_wrk(64)),
    Case("headers", "Twelve more headers", SERVERS, 5, under_wrk(64, headers=BROWSER)),
    Case("pipelined", "Sixteen at once, pipelined", PIPELINERS, 5, under_wrk(64, depth=16)),
    Case("idle", "An idle connection", SERVERS, 1, idle),
]
GOALS = {"bare": 0.95, "headers": 0.95, "pipelined": 0.85}


def tables(results: Results) -> Iterator[str]:
    yield by_case(results, "CPU for a request, µs", "cpu_us", GOALS)
    yield by_case(results, "Bytes", "bytes", ["idle"])


def targets(results: Results) -> Iterator[Target]:
    for name, goal in GOALS.items():
        yield Target(f"{name}: CPU against tokio", results.ratio(name, "cpu_us"), at_most=goal)
    batched = results.ratio("bare", "cpu_us", "batched")
    yield Target("bare, batched: CPU against tokio", batched, at_most=0.9)
    yield Target("idle: bytes against tokio", results.ratio("idle", "bytes"), at_most=0.25)


def headlines(results: Results) -> Iterator[Headline]:
    yield Headline("An HTTP request", "hyper", results.ratio("bare", "cpu_us"))
    on_virtual = results.ratio("bare", "cpu_us", "virtual")
    yield Headline("An HTTP request, on virtual threads", "hyper", on_virtual)
    yield Headline("Pipelined HTTP requests", "hyper", results.ratio("pipelined", "cpu_us"))
    yield Headline("An idle HTTP connection's memory", "hyper", results.ratio("idle", "bytes"))


def panels(results: Results) -> Iterator[Panel]:
    names = "withy", "virtual", "tokio", "Go"
    yield Panel(0, "An HTTP request", "µs of CPU", results.each("bare", names, "cpu_us"))
    yield Panel(1, "An idle HTTP connection", "bytes", results.each("idle", names, "bytes"))
