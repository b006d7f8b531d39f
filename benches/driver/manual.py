"""Rewrites the marked regions of the manual's page and its chart, and nothing else in them."""

import sys
from collections.abc import Iterable

from . import chart, summary
from .programs import ROOT

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/performance.svg"


def marks(name):
    return f"<!-- begin {name} -->", f"<!-- end {name} -->"


def split(path, name):
    """The text up to a region's content, and the text after it."""
    begin, end = marks(name)
    before, _, rest = path.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        sys.exit(f"error: {path} needs the lines {begin} and {end}")
    return before + begin, end + after


def replace(path, name, content):
    before, after = split(path, name)
    path.write_text(f"{before}\n\n{content}\n\n{after}", encoding="utf-8")


def write(name, text, panels=()):
    replace(PAGE, name, text)
    if panels:
        replace(CHART, name, "\n".join(map(chart.draw, panels)))


def summarise(headlines: Iterable[summary.Headline], afresh: bool) -> None:
    before, after = split(PAGE, "summary")
    old = PAGE.read_text(encoding="utf-8").removeprefix(before).removesuffix(after).strip()
    replace(PAGE, "summary", summary.merged("" if afresh else old, headlines))


def prepare(names, charted):
    """Finds a lost mark before minutes are spent, and starts the chart if there is none."""
    for name in names:
        split(PAGE, name)
    if not CHART.exists():
        regions = "\n".join(mark for name in charted for mark in marks(name))
        CHART.write_text(chart.frame(regions), encoding="utf-8")
