#!/usr/bin/env python3
"""Checks that imports point one way in each crate, and that the runtime's system calls are in `sys`.

The `mod` lines of a file come in groups, with blank lines between. A module may import from those in
the groups above its own, and from its own children. It may use what its parent defines, unless the parent
uses a module of its group or a later one. Unit tests may import anything.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# A module's path below its crate.
Name = tuple[str, ...]

NOT_CODE = re.compile(r"""//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
DECLARATION = re.compile(r"^(?:pub\S* )?mod (\w+);", re.MULTILINE)
INLINE_MODULE = re.compile(r"^(?:pub\S* )?mod (\w+) \{\n.*?^\}", re.MULTILINE | re.DOTALL)
USE = re.compile(r"\buse\s+([^;]+);")
RE_EXPORT = re.compile(r"^pub\S* use [^;]+;", re.MULTILINE)
PATH = re.compile(r"(?<![\w:$])(?:crate|super)(?:::\w+)+")
SYSTEM = re.compile(
    r"\b(?:libc|rustix|socket2)::|\bstd::os\b|\basm!|\btarget_(?:os|arch|env|vendor|family)\b"
    r"|\bcfg[^\n]*\b(?:unix|windows|withy_portable|polling_test_poll_backend)\b"
)
TWIN_OF_OS = re.compile(r"#\[cfg\((unix|windows)\)\]\n(?=pub mod \1;)")


@dataclass
class Module:
    file: Path
    # Comments and strings are blanked out, and every line keeps its number.
    code: str
    # The group of each child that has a file of its own.
    groups: dict[str, int] = field(default_factory=dict)

    def place(self, offset: int) -> str:
        line = self.code.count("\n", 0, offset) + 1
        return f"{self.file}:{line}"

    def used_children(self) -> list[str]:
        """Those that its own code names. To re-export from one is not to use it."""
        own = RE_EXPORT.sub("", self.code)
        return [child for child in self.groups if re.search(rf"(?<!:)\b(self::)?{child}::", own)]


def read_crate(file: Path, name: Name = ()) -> dict[Name, Module]:
    code = NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), file.read_text())
    module = Module(file, code)
    modules = {name: module}
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for match in DECLARATION.finditer(code):
        child = match[1]
        module.groups[child] = code.count("\n\n", 0, match.start())
        own = folder / f"{child}.rs"
        modules |= read_crate(own if own.exists() else folder / child / "mod.rs", (*name, child))
    return modules


def expand(tree: str) -> list[str]:
    """`a::{b, c::{d}}` gives `a::b` and `a::c::d`."""
    while inner := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        flat = ",".join(inner[1] + part.strip() for part in inner[2].split(",") if part.strip())
        tree = tree[: inner.start()] + flat + tree[inner.end() :]
    return [path.strip() for path in tree.split(",")]


def paths(module: Module) -> Iterator[tuple[int, str]]:
    """Each path that the file names, with its offset, as seen from the file's own module."""
    found = [(use.start(), path) for use in USE.finditer(module.code) for path in expand(use[1])]
    rest = USE.sub(lambda use: " " * len(use[0]), module.code)
    found += [(path.start(), path[0]) for path in PATH.finditer(rest)]
    inline = list(INLINE_MODULE.finditer(module.code))
    for offset, path in found:
        inside = next((it[1] for it in inline if it.start() < offset < it.end()), None)
        if inside is None:
            yield offset, path
        elif inside != "tests":
            yield offset, re.sub(r"^super\b", "self", path)


def resolve(modules: dict[Name, Module], start: Name, path: str) -> Name | None:
    """The module that defines `path`, through any re-exports. It is `None` for another crate."""
    at, parts = start, path.split(" as ")[0].split("::")
    for index, part in enumerate(parts):
        if part in ("crate", "super", "self"):
            at = {"crate": (), "super": at[:-1], "self": at}[part]
        elif (*at, part) in modules:
            at = (*at, part)
        elif index == 0:
            return None
        else:
            sources = (it for _, it in paths(modules[at]) if it.endswith((f"::{part}", f" {part}")))
            source = next(sources, None) if at != start else None
            return resolve(modules, at, source) if source else at
    return at


def imports(modules: dict[Name, Module], name: Name) -> Iterator[tuple[str, str, Name]]:
    """The place and the text of each path that leads to another module of the crate, and that module."""
    for offset, path in paths(modules[name]):
        target = resolve(modules, name, path)
        if target is not None and target != name:
            yield modules[name].place(offset), path, target


def wrong_imports(modules: dict[Name, Module]) -> Iterator[str]:
    for name in modules:
        for place, path, target in imports(modules, name):
            if target[: len(name)] == name or {"models", "tests"} & set(name):
                continue
            depth = next(n for n in range(len(name)) if name[: n + 1] != target[: n + 1])
            parent, child = modules[name[:depth]], name[depth]
            # What the parent defines comes after every child that it uses itself.
            below = [target[depth]] if depth < len(target) else parent.used_children()
            for other in below:
                if parent.groups[other] >= parent.groups[child]:
                    order = f"`{other}` is in no group above `{child}` in {parent.file}"
                    yield f"{place}: it imports `{path}`, and {order}"


def stray_system_calls(modules: dict[Name, Module]) -> Iterator[str]:
    for name, module in modules.items():
        # A public module `unix` or `windows` is the twin of a part of `std::os`, as std's own are.
        if name[:1] != ("sys",) and name[-1:] not in (("unix",), ("windows",)):
            for match in SYSTEM.finditer(TWIN_OF_OS.sub("\n", module.code)):
                yield f"{module.place(match.start())}: `{match[0]}` belongs in runtime/src/sys"


def main() -> None:
    roots = [Path("src/lib.rs"), *sorted(Path().glob("*/src/lib.rs"))]
    faults = [fault for root in roots for fault in wrong_imports(read_crate(root))]
    faults += stray_system_calls(read_crate(Path("runtime/src/lib.rs")))
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
