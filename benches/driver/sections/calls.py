"""The system calls that a fib server makes for each request."""

import signal

from .. import syscalls
from ..processes import FIRST_CORE, figures, serving
from ..programs import LOAD
from ..rounds import Case
from ..tables import Target, by_contender
from .fib import CONTENDERS


def count_calls(connections):
    def run(program, seconds):
        # perf outlives a SIGINT, and writes its summary once the server has gone.
        with serving(program, FIRST_CORE, stop_with=signal.SIGINT) as server:
            return figures(LOAD("fib", server.port, server.pid, 0, seconds, connections))[
                "requests"
            ]

    return lambda program: syscalls.per_request(program, run)


CASES = [Case("64", "64 connections", CONTENDERS, 1, count_calls(64))]


def tables(results):
    yield by_contender(results, "64", "Calls per request", syscalls.HEADINGS)


def targets(results):
    for kind, goal in ("receive", 1.01), ("send", 1.01), ("epoll_ctl", 0.01):
        calls = results.series("64", "withy", kind)
        yield Target(f"{kind} calls per request", calls, at_most=goal)
