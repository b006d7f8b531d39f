"""Calls on a file that is in the page cache, against tokio::fs. std::fs shows what the system calls cost."""

import os
from collections.abc import Iterator

from ..chart import Panel
from ..processes import BOTH_CORES, figures
from ..programs import TARGET, THREADS, TOKIO, VIRTUAL, WITHY, each
from ..rounds import Case, Results
from ..summary import Headline
from ..tables import Target, by_case

PATH = TARGET / "cached-file"


def call(name: str, title: str, job: str, path: os.PathLike[str] | str = PATH) -> Case:
    contenders = each({"withy": WITHY, "tokio": TOKIO, "std": THREADS}, "file", job, path)
    contenders["virtual"] = VIRTUAL("adopted-file", job, path)
    return Case(name, title, contenders, 5, lambda program: figures(program, BOTH_CORES))


CASES = [
    call("read", "read 4 KiB", "read"),
    call("open", "open and close", "open"),
    call("open-relative", "open and close, by a relative path", "open", os.path.relpath(PATH)),
    call("whole", "read a whole file of 4 KiB", "whole"),
    call("write", "write 4 KiB", "write"),
]
GOALS = {"read": 0.1, "open": 0.15, "whole": 0.35, "write": 0.6}


def tables(results: Results) -> Iterator[str]:
    yield by_case(results, "Nanoseconds", "ns")


def targets(results: Results) -> Iterator[Target]:
    for case in results.cases:
        if case.name in GOALS:
            ours, theirs = (results.series(case.name, name, "ns") for name in ("withy", "tokio"))
            yield Target(f"{case.title}, against tokio", ours / theirs, at_most=GOALS[case.name])
        virtual = results.ratio(case.name, "ns", "virtual", "std")
        yield Target(f"{case.title}, virtual, against a thread", virtual, at_most=1.3)


def headlines(results: Results) -> Iterator[Headline]:
    yield Headline("Reading a cached file", "tokio", results.ratio("whole", "ns"))
    virtual = results.ratio("whole", "ns", "virtual", "std")
    yield Headline("Reading a cached file, on a virtual thread", "a thread", virtual)


def panels(results: Results) -> Iterator[Panel]:
    bars = results.each("whole", ("withy", "virtual", "tokio", "std"), "ns")
    yield Panel(6, "Reading a cached file", "nanoseconds", bars)
