"""The manual's chart: a grid of small bar charts, in which each section has places of its own."""

from dataclasses import dataclass
from html import escape

from .series import Series

COLUMNS, WIDTH, HEIGHT, MARGIN = 4, 230, 142, 16
NAME_WIDTH, LONGEST_BAR, ROW_HEIGHT = 54, 104, 17
# A bar is cut off at this many times the second shortest, so that one giant does not flatten the rest.
CUT_OFF = 6
INK, FAINT, OURS, THEIRS = "#1f2328", "#59636e", "#1a7f4b", "#aab2bb"


@dataclass
class Panel:
    place: int  # in reading order
    title: str
    unit: str
    bars: dict[str, Series]


def frame(regions):
    """The whole picture, around the sections' regions."""
    width, height = COLUMNS * WIDTH + MARGIN, 2 * HEIGHT + 4 * MARGIN
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" \
viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="{INK}" role="img">
<title>withy beside its peers, with default settings</title>
<rect width="{width}" height="{height}" rx="6" fill="white"/>
<text x="{MARGIN}" y="26" font-size="14" font-weight="bold">\
withy beside its peers, with default settings on one worker</text>
<text x="{MARGIN}" y="43" fill="{FAINT}">Shorter is better, and a pointed bar is cut off. \
"withy" is a plain task, and "virtual" a task under #[withy::main].</text>
{regions}
</svg>
"""


def draw(panel):
    row, column = divmod(panel.place, COLUMNS)
    lines = [
        f'<g transform="translate({MARGIN + column * WIDTH} {4 * MARGIN + row * HEIGHT})">',
        f'<text y="12" font-weight="bold">{escape(panel.title)}</text>',
        f'<text y="27" fill="{FAINT}">{escape(panel.unit)}</text>',
    ]
    medians = sorted(series.median for series in panel.bars.values() if series)
    scale = medians and max(value for value in medians if value <= CUT_OFF * max(medians[:2]))
    for index, (name, series) in enumerate(panel.bars.items()):
        lines += bar(name, series, 36 + index * ROW_HEIGHT, series.median / scale if series else 0)
    return "\n".join([*lines, "</g>"])


def bar(name, series, top, share):
    length = round(min(share, 1) * LONGEST_BAR, 1)
    tip = 6 if share > 1 else 0
    outline = f"M{NAME_WIDTH} {top}h{length}l{tip} 6l{-tip} 6h{-length}z"
    return [
        f'<text y="{top + 10}">{escape(name)}</text>',
        f'<path d="{outline}" fill="{OURS if name in ("withy", "virtual") else THEIRS}"/>',
        f'<text x="{NAME_WIDTH + length + tip + 4:.1f}" y="{top + 10}">{series.text()}</text>',
    ]
