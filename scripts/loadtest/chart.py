"""The comparison as an SVG bar chart."""

from html import escape

from .brokers import Contender
from .tables import BOTTLENECK_MARK, BOTTLENECK_NOTE, Row

WIDTH, MARGIN = 860, 24
BARS_LEFT, BAR_LEN_MAX, BAR_HEIGHT, BAR_STEP = 236, 430, 12, 15
TOP, ROW_HEIGHT = 88, 62
TITLE_LEN_MAX = 32

# The chart brings its own background, so it stays legible where a page's theme is not the system's.
STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.paper { fill: #ffffff } .rule { stroke: #d8dee4 } .faint { fill: #59636e; font-size: 11.5px }
.strong { font-weight: 600 } .heading { font-size: 17px } .end { text-anchor: end }
.WIRELOOP { fill: #0969da } .STOCK { fill: #b6bfc9 } .TUNED { fill: #6e7781 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117 } .rule { stroke: #2a313a } .faint { fill: #9aa4af }
  .WIRELOOP { fill: #4c9aff } .STOCK { fill: #4d5661 } .TUNED { fill: #929ca8 }
}
"""


def chart(rows: list[Row]) -> str:
    notes = ["Each workload has a scale of its own. Longer is better, except for latency."]
    if any(BOTTLENECK_MARK in row.label(contender) for row in rows for contender in Contender):
        notes.append(BOTTLENECK_NOTE)
    bottom = TOP + ROW_HEIGHT * len(rows)
    height = bottom + 16 * len(notes) + MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">',
        "<title>wireloop and ActiveMQ under the same workloads</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="paper" width="{WIDTH}" height="{height}" rx="8"/>',
        text(MARGIN, 36, "strong heading", "wireloop and ActiveMQ: messages per second"),
        text(WIDTH - MARGIN, 69, "faint end", "against the better"),
    ]
    for contender, x in zip(Contender, (BARS_LEFT, BARS_LEFT + 100, BARS_LEFT + 245), strict=True):
        parts += [bar(x, 59, BAR_HEIGHT, contender), text(x + 18, 69, "", contender.value)]
    for index, row in enumerate(rows):
        parts += group(row, TOP + ROW_HEIGHT * index)
    parts += [text(MARGIN, bottom + 12 + 16 * index, "faint", note) for index, note in enumerate(notes)]
    return "\n".join([*parts, "</svg>\n"])


def group(row: Row, top: int) -> list[str]:
    title = row.title if len(row.title) <= TITLE_LEN_MAX else row.title[: TITLE_LEN_MAX - 1] + "…"
    parts = [
        f'<line class="rule" x1="{MARGIN}" x2="{WIDTH - MARGIN}" y1="{top - 10}" y2="{top - 10}"/>',
        text(MARGIN, top + 25, "", title),
        text(WIDTH - MARGIN, top + 27, "strong heading end", row.advantage()),
    ]
    largest = max(row.figure(contender) or 0 for contender in Contender) or 1
    for index, contender in enumerate(Contender):
        y, length = top + BAR_STEP * index, max(1, BAR_LEN_MAX * (row.figure(contender) or 0) / largest)
        parts += [
            bar(BARS_LEFT, y, length, contender),
            text(BARS_LEFT + length + 6, y + 10, "faint", row.label(contender)),
        ]
    return parts


def bar(x: int, y: int, length: float, contender: Contender) -> str:
    return (
        f'<rect class="{contender.name}" x="{x}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" rx="2"/>'
    )


def text(x: float, y: float, classes: str, content: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in content)
    return f'<text class="{classes}" x="{x:.0f}" y="{y:.0f}">{escape(printable)}</text>'
