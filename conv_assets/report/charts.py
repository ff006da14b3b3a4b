"""Draws charts as SVG text, fit for a page, a `.svg` file or a data URI. All labels are escaped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from markupsafe import Markup

from conv_assets.report import canvas
from conv_assets.report.canvas import COLOURS, GREY, GRID, LETTER, Format, Scale, markers, stroke, text


def number(value: float) -> str:
    """Format a number with four significant digits, or as a whole number from 1,000 on."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def percent(share: float) -> str:
    """Format a share as a percentage with two significant digits, without an exponent."""
    digits = max(1 - math.floor(math.log10(abs(share) * 100)), 0) if share else 0
    return f"{share * 100:.{digits}f}".rstrip("0").rstrip(".") + "%" if digits else f"{share:.0%}"


@dataclass(frozen=True)
class Series:
    """One line or group of dots, as columns of equal length, with an optional interval from `low` to `high`.

    A point whose `y` is None or NaN is left out. A series with an empty name has no entry in the legend.
    """

    name: str
    x: Iterable[Any]
    """Numbers in a line chart, and the rows' labels in a dot chart."""
    y: Iterable[float | None]
    low: Iterable[float | None] | None = None
    high: Iterable[float | None] | None = None
    baseline: bool = False
    """Whether it is drawn grey and dashed."""

    def points(self) -> list[tuple[Any, float, float, float]]:
        """Return `(x, y, low, high)` for each point that has a `y`. A missing bound is `y` itself."""
        lows, highs = (repeat(None) if bound is None else bound for bound in (self.low, self.high))
        return [
            (x, y, _known(low, y), _known(high, y))
            for x, y, low, high in zip(self.x, self.y, lows, highs, strict=False)
            if y is not None and math.isfinite(y)
        ]


def _known(value: float | None, otherwise: float) -> float:
    return otherwise if value is None or not math.isfinite(value) else value


def _legend(series: Sequence[Series]) -> list[tuple[str, str]]:
    """Return each series' name and colour."""
    return [
        (one.name, GREY if one.baseline else COLOURS[position % len(COLOURS)])
        for position, one in enumerate(series)
    ]


def line_chart(
    series: Sequence[Series],
    *,
    title: str,
    x_title: str,
    y_title: str,
    log_x: bool = False,
    log_y: bool = False,
    x_ticks: Sequence[float] | None = None,
    x_format: Format = number,
    y_format: Format = number,
    reference: float | None = None,
    diagonal: bool = False,
    joined: bool = True,
    width: int = 480,
    height: int = 300,
) -> Markup:
    """Draw lines with interval bands or, if not `joined`, points with whiskers. A log axis may include zero.

    `reference` is a level of y to mark. `diagonal` marks y = x and gives both axes one scale, as for calibration.
    `x_format` and `y_format` turn ticks into labels. `width` and `height` are in pixels.
    """
    lines = [sorted(one.points()) for one in series]
    legend = _legend(series)
    xs = [point[0] for line in lines for point in line]
    ys = [value for line in lines for point in line for value in point[1:]]
    if reference is not None:
        ys.append(reference)
    x_scale = Scale.over(xs + ys if diagonal else xs, log_x, x_ticks)
    y_scale = x_scale if diagonal else Scale.over(ys, log_y)
    shapes, top = canvas.heading(title, legend, width)
    left = 34 + round(LETTER * max(len(y_format(tick)) for tick in y_scale.ticks))
    right, bottom = width - 24, height - 44

    def x_at(value: float) -> int:
        return round(left + (right - left) * x_scale(value))

    def y_at(value: float) -> int:
        return round(bottom - (bottom - top) * y_scale(value))

    grid = [f"M{left} {y_at(tick)}H{right}" for tick in y_scale.ticks]
    shapes.append(
        stroke("".join(grid + [f"M{x_at(tick)} {top}V{bottom + 4}" for tick in x_scale.ticks]), GRID)
    )
    shapes += [text(left - 7, y_at(tick) + 4, y_format(tick), "end") for tick in y_scale.ticks]
    shapes += [text(x_at(tick), bottom + 17, x_format(tick)) for tick in x_scale.ticks]
    shapes.append(text((left + right) / 2, height - 8, x_title))
    shapes.append(text(-(top + bottom) / 2, 17, y_title, more=' transform="rotate(-90)"'))
    if diagonal:
        shapes.append(stroke(f"M{left} {bottom}L{right} {top}", GREY, dashed=True))
    if reference is not None:
        shapes.append(stroke(f"M{left} {y_at(reference)}H{right}", "#1d2939"))
    for index, (one, line, (_, colour)) in enumerate(zip(series, lines, legend, strict=True)):
        drawn = [(x_at(x), *map(y_at, values)) for x, *values in line]
        if joined and len(drawn) > 1:
            edge = [f"{x} {low}" for x, _, low, _ in drawn] + [f"{x} {high}" for x, *_, high in drawn[::-1]]
            shapes.append(f'<path d="M{" ".join(edge)}z" fill="{colour}" opacity=".15"/>')
            shapes.append(stroke("M" + " ".join(f"{x} {y}" for x, y, *_ in drawn), colour, 2, one.baseline))
        else:
            shapes.append(stroke("".join(f"M{x} {low}V{high}" for x, _, low, high in drawn), colour, 1.5))
        shapes.append(
            markers([(x, y) for x, y, *_ in drawn if len(drawn) <= 30 or not joined], index, colour)
        )
    return canvas.svg(shapes, title, width, height)


def dot_chart(
    series: Sequence[Series],
    *,
    title: str,
    value_title: str,
    value_format: Format = number,
    reference: float | None = None,
    log: bool = False,
    bars: bool = False,
    width: int = 480,
) -> Markup:
    """Draw a row for each label, in order of appearance, with each series' dot or bar and its interval.

    `reference` is a value to mark with a line. With `log` the axis is logarithmic, and with `bars` the values are
    bars from zero. `width` is in pixels, and the height follows from the number of rows.
    """
    groups = [one.points() for one in series]
    legend = _legend(series)
    rows = list(dict.fromkeys(point[0] for group in groups for point in group))
    sharing = {
        row: [position for position, group in enumerate(groups) if any(point[0] == row for point in group)]
        for row in rows
    }
    values = [value for group in groups for point in group for value in point[1:]]
    if bars:
        values.append(0.0)
    if reference is not None:
        values.append(reference)
    scale = Scale.over(values, log)
    labels = [canvas.shorten(str(row), int(width * 0.42 / LETTER)) for row in rows]
    shapes, top = canvas.heading(title, legend, width)
    pitch = 12 + 11 * max(map(len, sharing.values()), default=1)
    left, right = 18 + round(LETTER * max(map(len, labels), default=0)), width - 24
    bottom = top + pitch * len(rows)
    middles = {row: top + pitch * position + pitch // 2 for position, row in enumerate(rows)}

    def x_at(value: float) -> int:
        return round(left + (right - left) * scale(value))

    shapes.append(stroke("".join(f"M{x_at(tick)} {top}V{bottom + 4}" for tick in scale.ticks), GRID))
    shapes.append(
        stroke(
            "".join(f"M8 {top + pitch * position}H{right}" for position in range(len(rows) + 1)), "#f2f4f7"
        )
    )
    shapes += [text(x_at(tick), bottom + 17, value_format(tick)) for tick in scale.ticks]
    shapes += [
        text(left - 8, middles[row] + 4, label, "end") for row, label in zip(rows, labels, strict=True)
    ]
    shapes.append(text((left + right) / 2, bottom + 36, value_title))
    if reference is not None:
        shapes.append(stroke(f"M{x_at(reference)} {top}V{bottom}", "#1d2939"))
    for index, (group, (_, colour)) in enumerate(zip(groups, legend, strict=True)):
        drawn = [
            (
                middles[row] + 11 * sharing[row].index(index) - 11 * (len(sharing[row]) - 1) // 2,
                *map(x_at, rest),
            )
            for row, *rest in group
        ]
        whiskers = "".join(f"M{low} {y}H{high}" for y, _, low, high in drawn)
        if bars:
            shapes.append(stroke("".join(f"M{x_at(0)} {y}H{x}" for y, x, *_ in drawn), colour, 10))
            shapes.append(stroke(whiskers, "#1d2939", 1.5))
        else:
            shapes += [stroke(whiskers, colour, 1.5), markers([(x, y) for y, x, *_ in drawn], index, colour)]
    return canvas.svg(shapes, title, width, bottom + 44)
