"""Draws the results as SVG: a small bar chart for each row."""

from collections.abc import Iterator, Sequence
from html import escape

from .result import Result

COLUMNS = 2
PANEL_WIDTH = 440
LABEL_WIDTH = 80
BAR_WIDTH = 270
LINE = 18
MARGIN = 20
COLOURS = {"shardgate": "#0b6bcb", "floor": "#d0d5db"}
OTHER_COLOUR = "#8a94a0"


def draw(results: Sequence[Result], caption: str) -> str:
    """Leaves out rows that had an invalid round."""
    valid = [result for result in results if result.rounds and not result.problems]
    parts = [_text(MARGIN, MARGIN + 6, f"Shorter is better. {caption}", 'fill="#57606a"')]
    top = MARGIN + 2 * LINE
    for first in range(0, len(valid), COLUMNS):
        band = valid[first : first + COLUMNS]
        for column, result in enumerate(band):
            parts += _panel(result, MARGIN + column * PANEL_WIDTH, top)
        top += (max(len(result.rounds) for result in band) + 3) * LINE
    width = MARGIN + COLUMNS * PANEL_WIDTH
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">'
    )
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def _panel(result: Result, left: int, top: int) -> Iterator[str]:
    metric, baseline = result.row.metric, result.baseline()
    values = {name: result.figure(name) or result.medians(name)[metric] for name in result.rounds}
    unit = f"{metric.removesuffix(' µs').replace(' µs/', ' per ')}, as a multiple of {baseline}" if baseline else metric
    yield _text(left, top, result.row.title, 'font-weight="bold"')
    yield _text(left, top + LINE - 3, unit, 'fill="#57606a" font-size="11"')
    for index, (name, value) in enumerate(values.items()):
        y = top + (index + 2) * LINE - 2
        length = max(1, round(BAR_WIDTH * value / max(values.values())))
        colour = COLOURS.get(name, OTHER_COLOUR)
        yield _text(left, y, name)
        yield f'<rect x="{left + LABEL_WIDTH}" y="{y - 11}" width="{length}" height="14" fill="{colour}"/>'
        yield _text(left + LABEL_WIDTH + length + 6, y, f"{value:.2f}")


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
