"""One metric as SVG. Its colours are readable on white and on black, so it needs no theme."""

import html
import math

from sos_k8strain.core.board import Curve

WIDTH, HEIGHT = 320, 160
COLOURS = ("#2f81f7", "#e07b18", "#2da44e", "#b45fd6", "#e5534b", "#12a4b0", "#b0901c", "#db61a2")
_GREY = "#808080"
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, WIDTH - 12, 8, HEIGHT - 32
_MAX_DOTS = 30


def colour_of(rank: int) -> str:
    return COLOURS[rank % len(COLOURS)]


def svg(curve: Curve) -> str:
    points = [point for line in curve.lines for point in line.points] or [(0.0, 0.0)]
    across = _Scale([x for x, _ in points], _LEFT, _RIGHT, whole=curve.axis != "seconds")
    up = _Scale([y for _, y in points], _BOTTOM, _TOP, whole=False, rounded=True)
    parts = []
    for value, label in up.ticks():
        y = up.to_pixel(value)
        parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{_GREY}" stroke-opacity=".25"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y}" dy="4" text-anchor="end">{label}</text>')
    for value, label in across.ticks():
        parts.append(f'<text x="{across.to_pixel(value)}" y="{_BOTTOM + 15}" text-anchor="middle">{label}</text>')
    parts.append(f'<text x="{_RIGHT}" y="{HEIGHT - 3}" text-anchor="end">{html.escape(curve.axis)}</text>')
    for line in reversed(curve.lines):  # the lead's on top
        colour = colour_of(line.rank)
        pixels = [(across.to_pixel(x), up.to_pixel(y)) for x, y in line.points]
        path = " ".join(f"{x},{y}" for x, y in pixels)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.6"/>')
        dots = pixels if len(pixels) <= _MAX_DOTS else pixels[-1:]
        parts += (f'<circle cx="{x}" cy="{y}" r="2.2" fill="{colour}"/>' for x, y in dots)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'role="img" aria-label="{html.escape(curve.name)}" font-family="sans-serif" font-size="11" fill="{_GREY}" '
        f'stroke-linejoin="round">{"".join(parts)}</svg>'
    )


class _Scale:
    """From values to pixels, with ticks at round numbers."""

    def __init__(self, values: list[float], start: int, end: int, *, whole: bool, rounded: bool = False) -> None:
        self._start, self._end = start, end
        low, high = min(values), max(values)
        if high - low <= max(abs(high) * 1e-6, 1e-200):
            margin = max(abs(high) / 10, 1 if whole or abs(high) < 1e-200 else 0)
            low, high = low - margin, high + margin
        rough = (high - low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        self._step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        self._step = max(self._step, 1) if whole else self._step
        self._low = math.floor(low / self._step) * self._step if rounded else low
        self._high = math.ceil(high / self._step) * self._step if rounded else high

    def to_pixel(self, value: float) -> float:
        return round(self._start + (value - self._low) / (self._high - self._low) * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        first, last = math.ceil(self._low / self._step - 1e-6), math.floor(self._high / self._step + 1e-6)
        return [(index * self._step, _label(index * self._step)) for index in range(first, last + 1)]


def _label(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / (1e3 if suffix == 'k' else size):.5g}{suffix}"
    return f"{value:.6g}".replace("e-0", "e-")
