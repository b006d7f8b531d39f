"""Runs programs on chosen cores, within a time limit, and leaves none of them behind."""

import json
import os
import select
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from .programs import installed

BOTH_CORES = sorted(os.sched_getaffinity(0))[:2]
FIRST_CORE, SECOND_CORE = BOTH_CORES[:1], BOTH_CORES[-1:]
PATIENCE = 120  # seconds
TASKSET = installed("taskset")


class Failed(Exception):
    """A run gave no figures, or a wrong reply."""


@contextmanager
def started(program, cores, stop_with=signal.SIGKILL):
    """Gives the running process, and ends it afterwards. A failure quotes the end of its log."""
    command = TASKSET("--cpu-list", ",".join(map(str, cores)), *program.command()).command()
    with tempfile.TemporaryFile() as log:
        # In a process group of its own, so that its children can be ended with it.
        options = {"stdout": subprocess.PIPE, "stderr": log, "start_new_session": True}
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **options) as process:
            try:
                yield process
            except Failed as failure:
                log.seek(0)
                last_words = " ".join(log.read()[-300:].decode(errors="replace").split())
                raise Failed(f"{failure}: {last_words}" if last_words else failure) from None
            finally:
                end(process, stop_with)


def end(process, first_signal):
    for number in first_signal, signal.SIGKILL:
        if process.poll() is None:
            os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)


def name_of(program):
    return os.path.basename(program.command()[0])


def output(program, cores):
    with started(program, cores) as process:
        try:
            text, _ = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            raise Failed(f"{name_of(program)} took more than {PATIENCE} seconds") from None
        if process.returncode != 0:
            raise Failed(f"{name_of(program)} ended with status {process.returncode}")
        return text


def figures(program, cores=FIRST_CORE):
    return json.loads(output(program, cores))


@dataclass
class Server:
    port: int
    pid: int


@contextmanager
def serving(program, cores, stop_with=signal.SIGKILL):
    """Gives the server once it has printed `listening on ADDR`."""
    with started(program, cores, stop_with) as process:
        spoke, _, _ = select.select([process.stdout], [], [], PATIENCE)
        line = process.stdout.readline() if spoke else ""
        if not line.startswith("listening on "):
            raise Failed(f"{name_of(program)} did not start to listen")
        yield Server(int(line.rpartition(":")[2]), process.pid)
