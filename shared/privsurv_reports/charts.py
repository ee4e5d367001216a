"""Chart specifications that are independent of the plotting library. NaN marks a gap."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from privsurv_shared.study import Label, RequestModel, TimeUnit

FigureKind = Literal[
    "survival",
    "rising",
    "hazard",
    "incidence",
    "stacked",
    "differences",
    "surface",
    "bandwidth",
    "forest",
    "spline",
    "subgroups",
]
Dash = Literal["solid", "dashed", "dotted", "dashdot"]
Shape = Literal["steps", "line", "points"]

# Okabe and Ito's palette, which is distinguishable under colour blindness.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
DASHES: list[Dash] = ["solid", "dashed", "dotted", "dashdot"]
# A ratio axis is clipped to this and its inverse, so one extreme interval cannot set the scale.
MAX_AXIS_RATIO = 50.0


class FigureOptions(RequestModel):
    kind: FigureKind | None = Field(default=None, description="Default: the query's result.")
    time_unit: TimeUnit | None = Field(default=None, description="Default: the study's unit.")
    until: Annotated[float, Field(gt=0, le=1e18)] | None = Field(
        default=None, description="The end of the time axis, in `time_unit`."
    )
    p_value: bool = Field(default=False, description="Show the log-rank test of the groups.")
    term: Label | None = Field(default=None, description="The covariate whose spline is shown.")
    title: Label | Literal[""] | None = Field(
        default=None, description="Replaces the default title."
    )
    caption: bool = Field(default=True, description="The patients, filters, α and method.")
    warnings: bool = Field(default=True, description="The answer's warnings, under the caption.")


class FigureChoice(BaseModel):
    kind: FigureKind
    title: str
    table: str = Field(description="The tidy table of the figure's values.")


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    x: list[float]
    y: list[float]
    lower: list[float] | None = None
    upper: list[float] | None = None
    shape: Shape = "steps"
    dash: Dash = "solid"
    noisy_from: float | None = None  # The line is lighter from this x on.


@dataclass(frozen=True)
class AtRiskRow:
    label: str
    colour: str | None
    counts: list[str]  # One for each tick.


@dataclass(frozen=True)
class LineChart:
    x_title: str
    y_title: str
    lines: list[Line]
    title: str = ""  # The panel's title, in a multi-panel figure.
    ticks: list[float] | None = None
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float | None] | None = None
    log_x: bool = False
    log_y: bool = False
    no_effect: float | None = None  # The y value of a reference line.
    stacked: bool = False  # Each line is then the area from its `lower` to its `upper`.
    note: str = ""
    at_risk: list[AtRiskRow] = field(default_factory=list)
    kind: Literal["lines"] = "lines"


@dataclass(frozen=True)
class SurfaceChart:
    """Row i of `z` is the curve at `values[i]`. The values need not be evenly spaced."""

    title: str
    x_title: str
    y_title: str
    z_title: str
    time: list[float]
    values: list[float]
    z: list[list[float]]
    kind: Literal["surface"] = "surface"


@dataclass(frozen=True)
class ForestRow:
    label: str
    cells: list[str]
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    indented: bool = False
    hollow: bool = False  # Too few patients for a reliable estimate.


@dataclass(frozen=True)
class ForestChart:
    x_title: str
    header: list[str]
    rows: list[ForestRow]
    title: str = ""
    kind: Literal["forest"] = "forest"


Chart = LineChart | SurfaceChart | ForestChart


@dataclass(frozen=True)
class FigureLayout:
    """A figure's contents, from top to bottom."""

    title: str
    charts: list[Chart]
    caption: list[str]
    warnings: list[str]  # Limitations only: a figure's reader cannot follow advice.
    notice: str = ""  # Shown above the title, whatever the options.
