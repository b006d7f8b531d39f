"""What withy-patch costs code that is not patched: a one-byte write to /dev/null."""

from ..programs import HOOKED, UNHOOKED
from ..rounds import Case
from ..tables import Target, by_case


def place(name, title, without_hooks):
    return Case(name, title, {"hooked": HOOKED(name), "unhooked": UNHOOKED(without_hooks)}, 21)


CASES = [
    place("thread", "on a plain thread", "thread"),
    place("task", "in a task", "task"),
    place("beside-patched", "in a task, while another is patched", "task"),
]


def tables(results):
    yield by_case(results, "Nanoseconds for a write", "ns")


def targets(results):
    for case in results.cases:
        hooked, unhooked = (
            results.series(case.name, name, "ns") for name in ("hooked", "unhooked")
        )
        yield Target(f"{case.title}, against no hooks", hooked / unhooked, at_most=1.05)
