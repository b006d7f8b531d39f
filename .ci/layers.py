#!/usr/bin/env python3
"""Checks that imports between folders point one way, and that the runtime's system calls are in a `sys`.

The files of one folder may name each other. The worker and its options count as one folder: `Worker` has a
field for each option, whose methods are in that option's folder.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

RUNTIME = Path("runtime/src")
OPTIONS = ("batch", "thread_state", "timeline", "virtual_threads")

NOT_CODE = re.compile(r'//[^\n]*|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.DOTALL)
SYSTEM = re.compile(
    r"\b(?:libc|rustix|socket2)::|\bstd::os\b|\basm!|\btarget_(?:os|arch|env|vendor|family)\b"
    r"|\bcfg[^\n]*\b(?:unix|windows|withy_portable|polling_test_poll_backend)\b"
)
# A public module `unix` or `windows` is the twin of a part of `std::os`, as std's own are.
TWIN_OF_OS = re.compile(r"#\[cfg\((unix|windows)\)\]\n(?=pub mod \1;)")


def code(file: Path) -> str:
    """The file without its comments and strings. Every line keeps its number."""
    return NOT_CODE.sub(lambda match: "\n" * match[0].count("\n"), file.read_text())


def imported(folder: Path, prefix: str) -> Iterator[str]:
    """The names that follow `prefix::` in the folder's files, alone or in braces."""
    # The loom models are tests, which may import anything.
    for file in (it for it in folder.rglob("*.rs") if "models" not in it.parts):
        for names in re.findall(rf"\b{prefix}::(\w+|\{{[^;]*)", code(file)):
            yield from re.findall(r"(?<!::)\b\w+", names)


def cycles(parent: Path, prefix: str) -> Iterator[str]:
    folders = {it.name: "worker" if it.name in OPTIONS else it.name for it in parent.iterdir() if it.is_dir()}
    order: TopologicalSorter[str] = TopologicalSorter()
    for name, layer in folders.items():
        order.add(layer, *{folders[it] for it in imported(parent / name, prefix) if it in folders} - {layer})
    try:
        order.prepare()
    except CycleError as error:
        yield f"{parent}: these folders import each other: {' <- '.join(error.args[1])}"


def stray_system_calls() -> Iterator[str]:
    for file in sorted(RUNTIME.rglob("*.rs")):
        if not {"sys", "sys.rs", "unix.rs", "windows.rs"} & set(file.parts):
            text = TWIN_OF_OS.sub("\n", code(file))
            for match in SYSTEM.finditer(text):
                line = text.count("\n", 0, match.start()) + 1
                yield f"{file}:{line}: `{match[0]}` belongs in a folder named `sys`"


def main() -> None:
    faults = [fault for source in sorted(Path().glob("*/src")) for fault in cycles(source, "crate")]
    faults += [*cycles(RUNTIME / "engine", "crate::engine"), *stray_system_calls()]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
