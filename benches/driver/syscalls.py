"""Counts the system calls of one request, with `perf stat`.

The kernel does the counting. A tracer would slow each call so much that a reply is always there before
anything has to wait for it, and so would change the count.
"""

import tempfile
from collections import Counter

from .programs import installed

PERF = installed("perf")
KINDS = {
    "receive": {"read", "readv", "recvfrom", "recvmsg"},
    "send": {"write", "writev", "sendto", "sendmsg"},
    "wait": {"epoll_wait", "epoll_pwait", "epoll_pwait2", "poll", "ppoll"},
    "epoll_ctl": {"epoll_ctl"},
    "io_uring": {"io_uring_enter"},
}
EVENTS = {f"syscalls:sys_enter_{name}": kind for kind, names in KINDS.items() for name in names}
EVERY_CALL = "raw_syscalls:sys_enter"
HEADINGS = {kind: kind for kind in (*KINDS, "other")}


def per_request(program, run):
    """`run(program, seconds)` gives its number of requests. A short run is taken from a long one,
    which leaves out starting, connecting and ending."""
    few, calls_for_few = count(program, run, 0.05)
    many, calls_for_many = count(program, run, 0.6)
    extra = calls_for_many - calls_for_few
    return {kind: extra[kind] / (many - few) for kind in HEADINGS}


def count(program, run, seconds):
    with tempfile.NamedTemporaryFile("r") as summary:
        events = ",".join([*EVENTS, EVERY_CALL])
        perf = PERF("stat", "-x", ",", "-e", events, "-o", summary.name, "--")
        requests = run(perf(*program.command()), seconds)
        calls = Counter()
        for line in summary:
            if line[0].isdigit():
                number, _, event, *_ = line.split(",")
                calls[EVENTS.get(event, "other")] += int(number)
        calls["other"] -= sum(calls[kind] for kind in KINDS)
        return requests, calls
