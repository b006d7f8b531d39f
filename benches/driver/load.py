"""Puts a server under load on one core, and compares the CPU that servers use."""

from .processes import FIRST_CORE, figures, serving
from .programs import LOAD


def under_load(job, connections, seconds):
    """Gives a way to measure a server. Sharing its core keeps wake-ups across cores out of it."""

    def measure(program):
        with serving(program, FIRST_CORE) as server:
            return figures(LOAD(job, server.port, server.pid, seconds / 4, seconds, connections))

    return measure


def cpu_ratio(results, case, contender, other):
    """The load generator does the same for each request, so its own CPU time measures how fast the
    core was just then."""
    ours, theirs = (results.series(case, name, "cpu_per_load_cpu") for name in (contender, other))
    return ours / theirs
