"""Counts the system calls of one request, with `strace -c`."""

import tempfile
from collections import Counter

from .programs import installed

STRACE = installed("strace")
KINDS = {
    "receive": {"read", "readv", "recvfrom", "recvmsg"},
    "send": {"write", "writev", "sendto", "sendmsg"},
    "wait": {"epoll_wait", "epoll_pwait", "epoll_pwait2", "poll", "ppoll"},
    "epoll_ctl": {"epoll_ctl"},
}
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
        strace = STRACE("-f", "-c", "-U", "name,calls", "-o", summary.name)
        requests = run(strace(*program.command()), seconds)
        calls = Counter()
        for name, number, *_ in map(str.split, summary):
            if number.isdigit() and name != "total":
                kind = next((kind for kind, names in KINDS.items() if name in names), "other")
                calls[kind] += int(number)
        return requests, calls
