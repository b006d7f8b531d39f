"""The fib demo's five modes on one worker: a client that asks for 1, alone and beside one for 40."""

import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from ..processes import BOTH_CORES, PATIENCE, Failed, figures, serving
from ..programs import FIB, LOAD
from ..rounds import Case
from ..tables import Target, by_contender

ALONE, BESIDE = 0.3, 0.8  # seconds


def ask_for_40(connection, seconds):
    """Gives the seconds that each reply took. It then leaves, which frees a sequential server."""
    waits = []
    with connection, connection.makefile("rb") as replies:
        while sum(waits) < seconds:
            start = time.monotonic()
            connection.sendall(b"40\n")
            if (reply := replies.readline(100)) != b"102334155\n":
                raise Failed(f"the reply to 40 was {reply}")
            waits.append(time.monotonic() - start)
    return waits


def measure(program):
    with serving(program, BOTH_CORES) as server, ThreadPoolExecutor() as background:
        ask_for_1 = LOAD("fib", server.port, server.pid)
        alone = figures(ask_for_1(0.05, ALONE, 1), BOTH_CORES)
        try:
            # It connects first, and stays for a little longer than the other client asks.
            connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
            heavy = background.submit(ask_for_40, connection, BESIDE + 0.05)
            beside = figures(ask_for_1(0, BESIDE, 1), BOTH_CORES)
            waits = heavy.result()
        except OSError as cause:
            raise Failed(f"the client that asks for 40 failed: {cause}") from None
    return {
        "alone": alone["rate"],
        "beside": beside["rate"],
        "kept": beside["rate"] / alone["rate"],
        "worst": beside["worst_us"] / 1000,
        "forty": statistics.median(waits) * 1000,
    }


MODES = {
    mode: FIB("--mode", mode) for mode in ("sequential", "threads", "pool", "tasks", "offload")
}
CASES = [Case("beside-40", "1 beside 40", MODES, 3, measure)]


def tables(results):
    headings = {
        "alone": "Alone, per second",
        "beside": "Beside 40, per second",
        "kept": "Rate kept",
        "worst": "Worst wait, ms",
        "forty": "A 40 takes, ms",
    }
    yield by_contender(results, "beside-40", "Mode", headings)


def targets(results):
    kept, worst, forty = (
        results.series("beside-40", "offload", it) for it in ("kept", "worst", "forty")
    )
    yield Target("offload: rate kept", kept, at_least=0.4)
    yield Target("offload: worst wait, against the time of a 40", worst / forty, at_most=0.1)
