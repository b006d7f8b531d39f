"""A PostgreSQL of the benchmarks' own, on loopback and on the second core."""

import os
import signal
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .processes import PATIENCE, SECOND_CORE, Failed, output, started
from .programs import Missing, Program, installed


def tool(name: str) -> Program:
    """Debian keeps PostgreSQL's programs off PATH, and they refuse to run as root."""

    def locate() -> list[str]:
        found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
        if not found:
            raise Missing("PostgreSQL is not in /usr/lib/postgresql")
        as_nobody = installed("setpriv")("--reuid=65534", "--regid=65534", "--clear-groups")
        return [*(as_nobody.command() if os.geteuid() == 0 else ()), str(found[-1])]

    return Program(locate)


@contextmanager
def database() -> Iterator[str]:
    """Gives the connection string."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        data = Path(folder, "data")
        output(tool("initdb")("--no-sync", "--auth=trust", "--username=bench", data), SECOND_CORE)
        server = tool("postgres")("-D", data, "-h", "127.0.0.1", "-p", port, "-k", "")
        with started(server, SECOND_CORE, stop_with=signal.SIGINT):
            wait_until_ready(data / "postmaster.pid")
            yield f"host=127.0.0.1 port={port} user=bench dbname=postgres"


def wait_until_ready(pidfile: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    while not (pidfile.exists() and "ready" in pidfile.read_text().split()):
        if time.monotonic() > deadline:
            raise Failed("PostgreSQL did not start")
        time.sleep(0.02)
