"""The chart for the README: a panel of bars for each headline measure."""

import math
from collections.abc import Iterator
from html import escape

from benchmarks.measures import MEASURES, Figures, Measure
from benchmarks.tools import OURS, TOOLS

COLUMNS = 3
MARGIN = 24
PANEL_WIDTH = 292
HEADING_HEIGHT = 46
ROW_HEIGHT = 22
GAP = 22
NAME_WIDTH = 80
BAR_WIDTH = 104  # what is left of the panel is for the figure

# It has a background of its own, so it is legible even where the page and the system disagree.
STYLE = """
text { font: 12px -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 }
.title { font-size: 15px; font-weight: 600; fill: #1f2328 }
.bar { fill: #afb8c1; stroke: #afb8c1 }
.unsound .bar { fill: none; stroke-dasharray: 3 2 }
.unsound .figure { font-style: italic }
.ours text { font-weight: 600; fill: #0969da }
.ours .bar { fill: #0969da; stroke: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #9ea7b3 }
  .card { fill: #0d1117; stroke: #3d444d }
  .title { fill: #f0f6fc }
  .bar { fill: #57606a; stroke: #57606a }
  .ours text { fill: #58a6ff }
  .ours .bar { fill: #58a6ff; stroke: #58a6ff }
}
"""
FOOTNOTE = (
    "One run each, against a simulated provider. Best first. "
    "A dashed bar is a run that lost rows or was stopped at the time cap."
)


def draw(figures: Figures) -> str:
    panels = [measure for measure in MEASURES if measure.caption and measure.scenario in figures]
    panel_height = HEADING_HEIGHT + ROW_HEIGHT * max(map(len, figures.values())) + GAP
    width = 2 * MARGIN + COLUMNS * PANEL_WIDTH - GAP
    height = 2 * MARGIN + math.ceil(len(panels) / COLUMNS) * panel_height
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">',
        "<title>rowcall beside other batch-labelling tools</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="card" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8"/>',
    ]
    for place, measure in enumerate(panels):
        row, column = divmod(place, COLUMNS)
        x, y = MARGIN + column * PANEL_WIDTH, MARGIN + row * panel_height
        lines += [f'<g transform="translate({x} {y})">', *_panel(measure, figures), "</g>"]
    lines += [_text(FOOTNOTE, MARGIN, height - MARGIN + 4, "note"), "</svg>"]
    return "\n".join(lines) + "\n"


def _panel(measure: Measure, figures: Figures) -> Iterator[str]:
    better = "more" if measure.more_is_better else "less"
    yield _text(measure.title, 0, 13, "title")
    yield _text(f"{measure.caption}; {better} is better", 0, 31, "note")
    ranking = measure.ranking(figures)
    longest = max(reading.value for _, reading in ranking) or 1
    for place, (tool, reading) in enumerate(ranking):
        y = HEADING_HEIGHT + place * ROW_HEIGHT
        length = max(round(BAR_WIDTH * reading.value / longest), 1)
        marks = ["ours" if tool == OURS else "peer", "sound" if reading.sound else "unsound"]
        yield f'<g class="{" ".join(marks)}">'
        yield _text(TOOLS[tool].title, 0, y + 11, "name")
        yield f'<rect class="bar" x="{NAME_WIDTH}" y="{y}" width="{length}" height="13" rx="2"/>'
        yield _text(reading.text, NAME_WIDTH + length + 6, y + 11, "figure")
        yield "</g>"


def _text(words: str, x: int, y: int, kind: str) -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(words)}</text>'
