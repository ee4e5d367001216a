"""Lays out a figure from top to bottom, extending its height so that no text is clipped."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, Formatter, MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D

from privsurv_reports.document import PresentationError
from privsurv_shared.cancellation import check_cancellation

# Lengths are in inches, and font sizes in points.
FIGURE_WIDTH = 7.2  # Two columns of a journal.
MARGIN = 0.15
FONT_SIZE = 9.0
GREY = "#555555"
_MAX_HEIGHT = 80
_LOG_TICK_MULTIPLES = 1, 2, 5, 3, 1.5, 7  # Of a power of 10, in order of preference.
_MIN_TICK_COUNT, _FINE_TICK_COUNT = 3, 20  # With too few round ticks, finer ones are added.
_LEADING = 1.3
_WIDTH_SAFETY_FACTOR = 1.05  # Font hinting widens glyphs at screen resolution.


@cache
def _measure_character(character: str, bold: bool) -> float:
    """Return the width in inches at 1 pt, measured between bars so that a space has a width."""
    font = FontProperties(size=100, weight="bold" if bold else "normal")
    total_width, bars_width = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return _WIDTH_SAFETY_FACTOR * float(total_width - bars_width) / 100 / 72


def measure_width(text: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    return size * max(sum(_measure_character(c, bold) for c in line) for line in text.split("\n"))


def measure_height(text: str, size: float = FONT_SIZE) -> float:
    return (text.count("\n") + 1) * size * _LEADING / 72


def wrap_to_width(text: str, width: float, size: float = FONT_SIZE, bold: bool = False) -> str:
    """Break lines at spaces, and inside a word only if it is wider than a line."""
    lines, line = [], ""
    for word in re.findall(r"(?:α = )?\S+", text):
        if measure_width(joined := f"{line} {word}".lstrip(), size, bold) <= width:
            line = joined
            continue
        lines += [line] if line else []
        line = ""
        for character in word:
            if measure_width(line + character, size, bold) > width:
                lines.append(line)
                line = ""
            line += character
        _check_height(len(lines) * measure_height("", size))
    return "\n".join([*lines, line])


def _check_height(height: float) -> None:
    if height > _MAX_HEIGHT:
        raise PresentationError(
            f"The figure would be over {_MAX_HEIGHT} inches tall. Query fewer groups or terms."
        )


class FigureBuilder:
    def __init__(self, figure: Figure) -> None:
        self.figure, self.top = figure, MARGIN
        self._from_inches = Affine2D()  # `finish` sets it, once the height is known.
        self.inches = self._from_inches + figure.transFigure  # From the top left corner.
        self._axes_boxes: dict[Axes, tuple[float, float, float, float]] = {}
        figure.set_layout_engine("none")

    def advance(self, height: float) -> None:
        check_cancellation()
        self.top += height
        _check_height(self.top)

    def add_text(
        self, x: float, y: float, text: str, size: float = FONT_SIZE, **style: Any
    ) -> None:
        style.setdefault("va", "center")
        self.figure.text(x, y, text, size=size, linespacing=1.2, transform=self.inches, **style)

    def add_paragraph(
        self, text: str, size: float = FONT_SIZE, bold: bool = False, colour: str = "black"
    ) -> None:
        if text:
            text = wrap_to_width(text, FIGURE_WIDTH - 2 * MARGIN, size, bold)
            weight = "bold" if bold else "normal"
            self.add_text(MARGIN, self.top, text, size, va="top", weight=weight, color=colour)
            self.advance(measure_height(text, size) + 0.03)

    def add_axes(self, left: float, right: float, height: float, top: float | None = None) -> Axes:
        """Add axes at `top`, by default the cursor. The caller advances the cursor past them."""
        axes = self.figure.add_axes((0, 0, 1, 1))
        self._axes_boxes[axes] = (
            left,
            (self.top if top is None else top) + height,
            right - left,
            height,
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=FONT_SIZE)
        axes.set_axisbelow(True)
        return axes

    def label_x(self, axes: Axes, title: str) -> None:
        """Label the axes that end at the cursor, and advance past their ticks and label."""
        title = wrap_to_width(title, max(self._axes_boxes[axes][2], 2.5))
        axes.set_xlabel(title, size=FONT_SIZE)
        self.advance(0.3 + measure_height(title))

    def finish(self) -> Figure:
        height = self.top + MARGIN
        self.figure.set_size_inches(FIGURE_WIDTH, height)
        self._from_inches.scale(1 / FIGURE_WIDTH, -1 / height).translate(0, 1)
        for axes, (left, bottom, axes_width, axes_height) in self._axes_boxes.items():
            axes.set_position(
                (
                    left / FIGURE_WIDTH,
                    1 - bottom / height,
                    axes_width / FIGURE_WIDTH,
                    axes_height / height,
                )
            )
        for text in self.figure.findobj(Text):
            text.set_parse_math(False)  # A name may contain dollar signs.
        return self.figure


class _PlainFormatter(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        return format_ticks(values)


def set_plain_tick_labels(axis: Axis) -> None:
    axis.set_major_formatter(_PlainFormatter())


def format_ticks(values: Sequence[float]) -> list[str]:
    """Use four digits, or as many as keep each label within 1% of the gap to its neighbour."""
    ordered = np.unique(values)
    gaps = np.diff(ordered, prepend=-np.inf, append=np.inf)
    tolerances = dict(zip(ordered, np.minimum(gaps[:-1], gaps[1:]) / 100, strict=True))

    def format_tick(value: float) -> str:
        digits = next(
            (n for n in range(4, 15) if abs(float(f"{value:.{n}g}") - value) <= tolerances[value]),
            15,
        )
        if 1e4 <= abs(value) < 1e9:
            return f"{value:,.{max(digits, len(str(int(abs(value)))))}g}".replace("-", "−")
        return f"{value:.{digits}g}".replace("-", "−")

    return [format_tick(value) for value in values]


def set_log_ticks(axis: Axis, max_ticks: float) -> None:
    """Use the roundest ticks that are at least 1 / `max_ticks` of the axis apart."""
    low, high = axis.get_view_interval()
    min_gap = np.log(high / low) / max_ticks
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    powers = powers[np.argsort(np.abs(np.log(powers)), stable=True)]  # So that 1 comes first.
    linear = MaxNLocator(int(max_ticks * 0.6), steps=[1, 2, 5, 10]).tick_values(low, high)
    logarithmic = np.outer(_LOG_TICK_MULTIPLES, powers).ravel()
    ticks: list[float] = []
    fine = MaxNLocator(_FINE_TICK_COUNT, steps=[1, 2, 5, 10]).tick_values(low, high)
    for candidates in ([1.0, *linear] if high / low < 2 else logarithmic, fine):
        for tick in candidates:
            if low <= tick <= high and all(abs(np.log(tick / t)) >= min_gap for t in ticks):
                ticks.append(tick)
        if len(ticks) >= _MIN_TICK_COUNT:
            break
    axis.set_minor_locator(NullLocator())
    axis.set_major_locator(FixedLocator(sorted(ticks)))
    set_plain_tick_labels(axis)
