"""Puts an HTTP server under wrk, on the server's core as in `under_load`."""

import json
import resource
from collections.abc import Callable
from pathlib import Path

from .processes import FIRST_CORE, Failed, output, serving
from .programs import BENCHES, Program, installed

WRK = installed("wrk")("--threads", 1, "--duration", 1, "--script", BENCHES / "http/load.lua")
Measure = Callable[[Program], dict[str, float]]


def cpu_of_process(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def under_wrk(connections: int, depth: int = 1, headers: dict[str, str] | None = None) -> Measure:
    """Gives a way to measure a server, with `depth` requests in flight on each connection."""
    flags = (f"--header={name}: {value}" for name, value in (headers or {}).items())
    client = WRK("--connections", connections, *flags)

    def measure(program: Program) -> dict[str, float]:
        with serving(program, FIRST_CORE) as server:
            server_before, load_before = cpu_of_process(server.pid), cpu_of_ended_children()
            text = output(client(f"http://127.0.0.1:{server.port}/", depth), FIRST_CORE)
            cpu = cpu_of_process(server.pid) - server_before
            load_cpu = cpu_of_ended_children() - load_before
        report = json.loads(text.splitlines()[-1])
        if report["errors"] or not report["requests"]:
            raise Failed(f"wrk reports: {text}")
        return {
            "cpu_us": cpu * 1e6 / report["requests"],
            "cpu_per_load_cpu": cpu / load_cpu,
            "p99_us": report["p99_us"],
        }

    return measure
