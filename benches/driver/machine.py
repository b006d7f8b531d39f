"""Says what the figures were measured on, and with which versions."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from .programs import BENCHES, Missing, installed


def find(pattern, text):
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else None


def tool_version(name, flag):
    try:
        words = subprocess.check_output(installed(name)(flag).command(), text=True)
    except Missing:
        return None
    return find(r"(\d+\.\d+(\.\d+)?)", words)


def crate_version(name):
    return find(rf'^name = "{name}"\nversion = "(.*)"', (BENCHES / "Cargo.lock").read_text())


def package_version(name):
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def describe():
    processor = Path("/proc/cpuinfo").read_text()
    model = find(r"^model name\s*: (.*)", processor) or platform.machine()
    kind = "A virtual machine" if " hypervisor" in processor else "A machine"
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = {
        "Rust": tool_version("rustc", "--version"),
        "tokio": crate_version("tokio"),
        "hyper": crate_version("hyper"),
        "axum": crate_version("axum"),
        "monoio": crate_version("monoio"),
        "may": crate_version("may"),
        "Go": tool_version("go", "version"),
        "PostgreSQL": tool_version("psql", "--version"),
        "Redis": tool_version("redis-server", "--version"),
        "the redis crate": crate_version("redis"),
        "Python": platform.python_version(),
        "gevent": package_version("gevent"),
        "redis-py": package_version("redis"),
        "hiredis": package_version("hiredis"),
    }
    return (
        f"{kind} with {os.cpu_count()} cores ({model}), {gibibytes:.0f} GiB of memory and "
        f"Linux {platform.release().partition('-')[0]}.\n"
        + ", ".join(f"{name} {version or 'missing'}" for name, version in versions.items())
        + "."
    )
