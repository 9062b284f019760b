"""Charts as inline SVG. `Markup.format` escapes every name that goes into one."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
from markupsafe import Markup

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#999")
MAX_POINTS = 400

Point = tuple[float, float]

_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 480, 220, 54, 16, 16, 34
_SVG = Markup(
    '<svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}" style="max-width:{3}px">{4}</svg>'
)
_TEXT = Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>')


def line_chart(
    title: str,
    series: Mapping[str, Sequence[Point]],
    *,
    label: Callable[[float], str] = "{:g}".format,
    from_zero: bool = True,
    mark: int | None = None,
) -> Markup:
    """Values by round, with a legend. `mark` is the chosen round."""
    lines = {name: thinned for name, points in series.items() if (thinned := _thin(points))}
    if not lines:
        return Markup('<p class="note">Nothing was recorded.</p>')
    values = [y for points in lines.values() for _, y in points]
    last = max(1, *(points[-1][0] for points in series.values() if points))
    ticks = _ticks(0, max(values) or 1) if from_zero else _score_ticks(min(values), max(values))

    def x_of(x: float) -> float:
        return _LEFT + x / last * (_WIDTH - _LEFT - _RIGHT)

    def y_of(y: float) -> float:
        return _TOP + (ticks[-1] - y) / (ticks[-1] - ticks[0]) * (_HEIGHT - _TOP - _BOTTOM)

    parts = [_TEXT.format(x_of(last / 2), _HEIGHT - 2, "middle", "round")]
    for y in ticks:
        grid = Markup('<path class="grid" d="M{} {:.1f}H{}"/>')
        parts += [grid.format(_LEFT, y_of(y), x_of(last))]
        parts += [_TEXT.format(_LEFT - 6, y_of(y) + 4, "end", label(y))]
    for x in _ticks(0, last):
        if x <= last and x == int(x):
            parts.append(_TEXT.format(x_of(x), _HEIGHT - _BOTTOM + 16, "middle", f"{x:,.0f}"))
    if mark is not None:
        chosen = Markup('<path class="mark" d="M{:.1f} {}V{}"/>')
        parts += [chosen.format(x_of(mark), _TOP - 4, _HEIGHT - _BOTTOM)]
        parts += [
            _TEXT.format(x_of(mark), _TOP - 7, "end" if mark > last / 2 else "start", "chosen")
        ]

    for points, colour in zip(lines.values(), COLOURS, strict=False):
        parts.append(_line(((x_of(x), y_of(y)) for x, y in points), colour))
    return _SVG.format(title, _WIDTH, _HEIGHT, 640, Markup().join(parts)) + legend(lines)


def traces(title: str, lines: np.ndarray, scale: tuple[float, float], length: str) -> Markup:
    """A small chart of each row of `lines`. A long one keeps its peaks."""
    width, height, (low, high) = 240, 110, scale
    if lines.shape[1] > width:
        edges = np.linspace(0, lines.shape[1], width // 2, endpoint=False).astype(int)
        peaks = [extreme.reduceat(lines, edges, axis=1) for extreme in (np.minimum, np.maximum)]
        lines = np.stack(peaks, axis=2).reshape(len(lines), -1)
    xs = np.linspace(1, width - 1, lines.shape[1])
    ys = 12 + (high - np.nan_to_num(lines, nan=low)) / (high - low or 1) * (height - 24)
    parts = [
        _line(zip(xs, own, strict=True), colour) for own, colour in zip(ys, COLOURS, strict=False)
    ]
    parts += [_TEXT.format(0, y, "start", f"{at:.4g}") for y, at in ((9, high), (height - 1, low))]
    parts.append(_TEXT.format(width, height - 1, "end", length))
    body = Markup('<g class="thin">{}</g>').format(Markup().join(parts))
    return _SVG.format(title, width, height, 2 * width, body)


def legend(names: Iterable[str]) -> Markup:
    """For as many lines as there are colours."""
    key = Markup('<span><i style="background:{}"></i>{}</span>')
    keys = (key.format(colour, name) for name, colour in zip(names, COLOURS, strict=False))
    return Markup('<p class="legend">{}</p>').format(Markup(" ").join(keys))


def _line(points: Iterable[Point], colour: str) -> Markup:
    path = "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
    return Markup('<path class="line" stroke="{}" d="M{}h0"/>').format(colour, path)


def heatmap(
    title: str,
    rows: Sequence[str],
    columns: Sequence[str],
    values: Sequence[Sequence[float]],
    *,
    label: Callable[[float], str] = "{:,.0f}".format,
) -> Markup:
    """Each cell is shaded by its share of the row. Small maps show their numbers too."""
    is_small = len(columns) <= 16
    font = 11 if len(columns) <= 50 else 8
    width = 38 if is_small else font + 3 if font > 8 else font + 1
    height = 22 if is_small and len(rows) <= 20 else font + 4 if is_small else width
    left, top = (8 + font * 0.6 * max(len(_short(n)) for n in names) for names in (rows, columns))
    parts = [
        Markup('<rect class="paper" x="{}" y="{}" width="{}" height="{}"/>').format(
            left, top, width * len(columns), height * len(rows)
        )
    ]
    for index, name in enumerate(columns):
        turned = Markup('<text transform="translate({:.1f} {}) rotate(-90)">{}</text>')
        parts.append(turned.format(left + (index + 0.5) * width + font / 3, top - 5, _short(name)))
    for index, (name, row) in enumerate(zip(rows, values, strict=True)):
        y, total = top + index * height, sum(row)
        baseline = y + height / 2 + font / 3
        parts.append(_TEXT.format(left - 5, baseline, "end", _short(name)))
        # Only numbers go into a cell. Escaping each would be most of a report's time.
        cells = []
        for column, value in enumerate(row):
            if value:
                x, shade = left + column * width, 0.1 + 0.9 * (value / total) ** 0.7
                cells.append(
                    f'<rect x="{x:.0f}" y="{y:.0f}" width="{width}" height="{height}" '
                    f'opacity="{shade:.2f}"/>'
                )
                if is_small:
                    cells.append(
                        f'<text x="{x + width / 2:.0f}" y="{baseline:.0f}" '
                        f'class="{"on-dark" if shade > 0.65 else "on-light"}">{label(value)}</text>'
                    )
        parts.append(Markup("".join(cells)))
    size = round(left + width * len(columns) + 2), round(top + height * len(rows) + 2)
    body = Markup('<g class="map" font-size="{}">{}</g>').format(font, Markup().join(parts))
    return _SVG.format(title, *size, size[0], body)


def _short(name: str) -> str:
    return name if len(name) <= 22 else f"{name[:14]}…{name[-7:]}"


def _thin(points: Sequence[Point]) -> list[Point]:
    """At most MAX_POINTS, each the mean of its neighbours."""
    finite = [point for point in points if math.isfinite(point[1])]
    size = max(1, math.ceil(len(finite) / MAX_POINTS))
    batches = (finite[first : first + size] for first in range(0, len(finite), size))
    return [(fmean(x for x, _ in batch), fmean(y for _, y in batch)) for batch in batches]


def _score_ticks(low: float, high: float) -> list[float]:
    """At least five points of score, so that noise does not look like a trend."""
    high = min(1, high + 0.01)
    return _ticks(max(0, min(low, high - 0.05)), high)


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [float(f"{n * step:.6g}") for n in range(first, last + 1)]
