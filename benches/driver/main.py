"""The command line: which sections, cases and contenders to run, and where the results go."""

import argparse
import resource
import signal
import sys
import time
from dataclasses import replace
from fnmatch import fnmatch

from . import machine, manual, rounds, tables
from .processes import BOTH_CORES
from .sections import SECTIONS, UNPUBLISHED


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def patterns(text):
    return [pattern.strip() for pattern in text.split(",")]


def matches(name, wanted):
    return not wanted or any(fnmatch(name.lower(), pattern.lower()) for pattern in wanted)


def parse_options():
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Builds withy and its peers, runs them interleaved, and prints the tables.",
        epilog="NAMES are separated by commas, and may have wildcards: --cases 'yield-*'",
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    add("--rounds", type=positive, metavar="N", help="in place of each case's own number")
    add("--only", type=patterns, default=[], metavar="NAMES", help="run only these contenders")
    add("--cases", type=patterns, default=[], metavar="NAMES", help="run only these cases")
    add("--list", action="store_true", help="list the cases and contenders, and run nothing")
    add("--write", action="store_true", help="also rewrite those sections of docs/performance.md")
    options = parser.parse_intermixed_args()

    options.sections = options.sections or list(SECTIONS)
    for name in options.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}; choose from {', '.join(SECTIONS)}")
    cases = [case for name in options.sections for case in SECTIONS[name].CASES]
    for kind, wanted, names in (
        ("case", options.cases, [case.name for case in cases]),
        ("contender", options.only, [name for case in cases for name in case.contenders]),
    ):
        for pattern in wanted:
            if not any(matches(name, [pattern]) for name in names):
                parser.error(
                    f"no {kind} is {pattern!r}; choose from {', '.join(dict.fromkeys(names))}"
                )
    if not any(choose(cases, options)):
        parser.error("none of those cases has any of those contenders; see --list")
    if options.write and (options.only or options.cases):
        parser.error("--write replaces whole sections, so it cannot go with --only or --cases")
    return options


def choose(cases, options):
    for case in cases:
        chosen = {name: it for name, it in case.contenders.items() if matches(name, options.only)}
        if chosen and matches(case.name, options.cases):
            yield replace(case, contenders=chosen, rounds=options.rounds or case.rounds)


def run_section(name, cases, write):
    section, start = SECTIONS[name], time.monotonic()
    results = rounds.run(cases)
    text = "\n\n".join(filter(None, [*section.tables(results), *results.remarks]))
    verdicts = tables.verdicts(section.targets(results))
    print(f"## {name} ({time.monotonic() - start:.0f} s)\n\n{text}\n\n{verdicts}\n", flush=True)
    if write and name not in UNPUBLISHED:
        manual.write(name, text, list(section.panels(results)) if has_panels(name) else ())
    return results


def has_panels(name):
    return hasattr(SECTIONS[name], "panels")


def gather(kind: str, measured: dict[str, rounds.Results]) -> list:
    """The targets or the headlines of all the sections that have run."""
    makers = ((getattr(SECTIONS[name], kind, None), results) for name, results in measured.items())
    return [item for make, results in makers if make for item in make(results)]


def main():
    options = parse_options()
    plan = {name: list(choose(SECTIONS[name].CASES, options)) for name in options.sections}
    plan = {name: cases for name, cases in plan.items() if cases}
    if options.list:
        for name, cases in plan.items():
            print(name)
            for case in cases:
                print(f"  {case.name:18} rounds: {case.rounds:<3} {', '.join(case.contenders)}")
        return 0

    if len(BOTH_CORES) < 2:
        return "error: the benchmarks need two cores"
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    # An exit unwinds, which ends the servers.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))

    if options.write:
        regions = ["machine", "summary", *(name for name in plan if name not in UNPUBLISHED)]
        manual.prepare(regions, filter(has_panels, SECTIONS))
    measured = {name: run_section(name, cases, options.write) for name, cases in plan.items()}
    missed = [it for it in gather("targets", measured) if it.verdict == tables.MISSED]
    print(f"## Missed targets\n\n{tables.verdicts(missed) or 'None.'}")
    if options.write:
        manual.summarise(gather("headlines", measured), afresh=plan.keys() == SECTIONS.keys())
        manual.write("machine", machine.describe())
    return "error: some runs failed" if any(it.failed for it in measured.values()) else 0
