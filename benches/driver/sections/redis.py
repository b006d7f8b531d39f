"""Redis round trips from 100 clients on one core: patched tasks, gevent's greenlets, and threads."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ..processes import SECOND_CORE, Failed, figures, started
from ..programs import GEVENT, HOOKED, UNHOOKED, installed
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_contender

REDIS = installed("redis-server")("--bind", "127.0.0.1", "--save", "")
CLIENTS = {"withy": HOOKED, "gevent": GEVENT, "threads": UNHOOKED}


@contextmanager
def redis_port():
    # To Redis, port 0 means no TCP at all.
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as folder,
        started(REDIS("--port", port, "--dir", folder), SECOND_CORE) as server,
    ):
        if not any("Ready to accept connections" in line for line in server.stdout):
            raise Failed(f"redis-server did not start on port {port}")
        yield port


def round_trips(program, seconds=0.4):
    with redis_port() as port:
        return figures(program("redis", port, 100, seconds))


CASES = [
    Case("rate", "round trips", CLIENTS, 9, round_trips),
]


def tables(results):
    headings = {"rate": "Round trips per second", "cpu_us": "CPU for each, µs"}
    yield by_contender(results, "rate", "100 clients", headings)


def targets(results):
    ours, theirs = (results.series("rate", name, "rate") for name in ("withy", "gevent"))
    yield Target("round trips, against gevent", ours / theirs, at_least=3)
    ours, theirs = (results.series("rate", name, "cpu_us") for name in ("withy", "threads"))
    yield Target("CPU, against threads", ours / theirs, at_most=1)


def headlines(results: Results) -> Iterator[Headline]:
    cost = results.ratio("rate", "cpu_us", "withy", "gevent")
    yield Headline("An unmodified Redis client, patched", "gevent", cost)
