"""The building blocks of an SVG chart: scales, text, the legend and the frame."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape

from markupsafe import Markup

Format = Callable[[float], str]
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which stays distinct under colour blindness. Markers differ too."""
GREY, GRID = "#667085", "#e4e7ec"
LETTER = 6.4
"""The approximate width of a letter, in pixels."""
_MARKERS = (
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3-3h6v6h-6z",
    "m0-4.5l4 7.5h-8z",
    "m0-4.5l4.5 4.5-4.5 4.5-4.5-4.5z",
    "m0 4.5l4-7.5h-8z",
)
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def safe(words: object) -> str:
    """Escape a value for XML, with spaces for the characters that XML forbids."""
    return escape(_NOT_XML.sub(" ", str(words)))


def shorten(words: str, letters: int) -> str:
    """Cut a text to this many letters, ending in an ellipsis if it was longer."""
    return words if len(words) <= letters else words[: letters - 1] + "…"


def text(x: float, y: float, words: object, anchor: str = "middle", more: str = "") -> str:
    """Return a `<text>` element. `more` holds further attributes, starts with a space, and is not escaped."""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{safe(words)}</text>'


def stroke(path: str, colour: str, width: float = 1, dashed: bool = False) -> str:
    """Return a `<path>` element that outlines this path data, or "" if there is none."""
    dashes = ' stroke-dasharray="5 4"' if dashed else ""
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{dashes}/>' if path else ""


def markers(points: Iterable[tuple[float, float]], number: int, colour: str) -> str:
    """Return a `<path>` element with a marker at each point. The series' `number` chooses its shape."""
    shape = _MARKERS[number % len(_MARKERS)]
    return f'<path fill="{colour}" d="{"".join(f"M{x:.0f} {y:.0f}{shape}" for x, y in points)}"/>'


def _round_ticks(low: float, high: float) -> list[float]:
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 6)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [float(f"{multiple * step:.12g}") for multiple in range(first, last + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [
        float(f"{digit}e{power}") for power in decades for digit in ((1, 2, 5) if high < 300 * low else (1,))
    ]
    ticks = [tick for tick in ticks if low <= tick <= high]
    return ticks[:: len(ticks) // 9 + 1] if len(ticks) > 1 else sorted({low, high})


@dataclass(frozen=True)
class Scale:
    """Maps values to 0..1. On a log scale, zero sits one step before the smallest positive value."""

    ticks: list[float]
    low: float
    high: float
    floor: float | None = None

    @staticmethod
    def over(values: Iterable[float], log: bool = False, ticks: Sequence[float] | None = None) -> "Scale":
        """Return a scale that covers the finite values, with the given ticks or round ones."""
        known = [float(value) for value in (*values, *(ticks or ())) if math.isfinite(value)] or [0.0]
        low, high = min(known), max(known)
        if log and high > 0:
            least = min(value for value in known if value > 0)
            floor = least if low > 0 else least / max((high / least) ** 0.2, 2)
            zero = [0.0] if low <= 0 else []
            marks = ticks or zero + _log_ticks(least, high)
            return Scale(list(marks), math.log(floor), math.log(high), floor)
        if high - low <= 1e-9 * abs(high):
            low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
        marks = list(ticks or _round_ticks(low, high))
        return Scale(marks, min(low, *marks), max(high, *marks))

    def __call__(self, value: float) -> float:
        place = value if self.floor is None else math.log(max(value, self.floor))
        return (place - self.low) / (self.high - self.low) if self.high > self.low else 0.5


def heading(title: str, legend: Sequence[tuple[str, str]], width: int) -> tuple[list[str], int]:
    """Return the shapes of the title and of a legend of (name, colour), and the height that they take."""
    shapes = [text(8, 18, shorten(title, int(width / 7)), "start", ' font-size="13" font-weight="bold"')]
    x, y = 14.0, 38
    for number, (name, colour) in enumerate(legend):
        name = shorten(name, int(width / LETTER) - 6)
        if name:
            if x + 10 + len(name) * LETTER > width:
                x, y = 14, y + 17
            shapes += [markers([(x, y - 4)], number, colour), text(x + 9, y, name, "start")]
            x += 28 + len(name) * LETTER
    return shapes, y + 16 if len(shapes) > 1 else y - 4


def svg(shapes: Iterable[str], title: str, width: int, height: int) -> Markup:
    """Wrap the shapes in an `<svg>` element with a white background."""
    return Markup(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="{safe(title)}" fill="#1d2939" '
        f'font-family="Helvetica,Arial,sans-serif" font-size="12">'
        f'<rect width="{width}" height="{height}" fill="#fff"/>{"".join(shapes)}</svg>'
    )
