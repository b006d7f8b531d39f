"""The programs that the benchmarks run. Each is built, or looked for, when it is first needed."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
ROOT = BENCHES.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", BENCHES / "target")).resolve()


class Missing(Exception):
    """A peer or a tool is not installed."""


@dataclass(frozen=True)
class Program:
    """A command line, whose program `locate` finds. Calling it adds arguments."""

    locate: Callable[[], list]
    arguments: tuple = ()

    def __call__(self, *arguments):
        return Program(self.locate, self.arguments + arguments)

    def command(self):
        return [str(word) for word in (*self.locate(), *self.arguments)]


def installed(name):
    def locate():
        if not shutil.which(name):
            raise Missing(f"{name} is not on PATH")
        return [name]

    return Program(locate)


CARGO = installed("cargo")
GO_TOOL = installed("go")


def build(tool, name, folder, **variables):
    command = tool.command()
    print(f"building {name}", file=sys.stderr)
    try:
        return subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True)
    except subprocess.CalledProcessError:
        sys.exit(f"error: cannot build {name}")


def cargo(folder, *selection, **variables):
    @cache
    def locate():
        flags = "--release", "--quiet", "--message-format=json-render-diagnostics"
        messages = build(CARGO("build", *flags, *selection), selection[-1], folder, **variables)
        paths = (json.loads(line).get("executable") for line in messages.splitlines())
        return [path for path in paths if path]

    return Program(locate)


@cache
def go_peer():
    path = TARGET / "on-go"
    build(
        GO_TOOL("build", "-buildvcs=false", "-o", path), path.name, BENCHES / "go", CGO_ENABLED="0"
    )
    return [path]


@cache
def gevent_peer():
    if not (find_spec("gevent") and find_spec("redis")):
        raise Missing("python3 cannot import gevent and redis")
    return [sys.executable, BENCHES / "python/redis_clients.py"]


def binary(package, name, **variables):
    return cargo(BENCHES, "--package", f"bench-{package}", "--bin", name, **variables)


def demo(name, workers=1):
    return cargo(ROOT, "--example", name)("--workers", workers, "--listen", "127.0.0.1:0")


LOAD = binary("kit", "load")
FLOOR = binary("kit", "floor")
COUNT_STEPS = binary("kit", "count-steps")

FIB = demo("fib")
HTTP_HELLO = demo("http_hello")
WITHY = binary("withy", "on-withy")
FIB_STD = cargo(ROOT, "--package", "withy-patch", "--example", "fib_std")("--listen", "127.0.0.1:0")
MOVING = binary("patch", "moving")
HOOKED = binary("patch", "hooked")
UNHOOKED = binary("patch", "unhooked")
VIRTUAL = binary("patch", "virtual")
HTTP_ON_WITHY = binary("http", "http-on-withy")

HTTP_ON_TOKIO = binary("http", "http-on-tokio")
TOKIO = binary("peers", "on-tokio")
MONOIO = binary("peers", "on-monoio")
MAY = binary("peers", "on-may")
THREADS = binary("peers", "on-threads")
GO = Program(go_peer)
GEVENT = Program(gevent_peer)

PEERS = {"tokio": TOKIO, "may": MAY, "Go": GO, "threads": THREADS}


def each(programs, *arguments):
    """The same contenders, each with these arguments."""
    return {name: program(*arguments) for name, program in programs.items()}
