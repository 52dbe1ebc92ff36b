"""Panels that show a run's fields on a grid, in the user's coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from enfpde.data.units import is_worth_showing, labelled
from enfpde.geometry.flat_map import BLANK, FlatMap, flat_map_of, is_geographic
from enfpde.geometry.grid import UNITS, Coordinates, Grid
from enfpde.report.coastlines import coastlines
from enfpde.workspace.runs import Run

PANEL = 2.9  # inches, along the side of a square one
MOST_MARKS = 1000  # more would hide the map
DEGREES = dict(zip(UNITS.values(), ("°E", "°N"), strict=True))
HALO = [withStroke(linewidth=2, foreground="white", alpha=0.8)]
MARKS: dict[str, dict[str, Any]] = {
    "sensor": {"marker": "o", "markersize": 3, "color": "white", "markeredgecolor": "black", "markeredgewidth": 0.5},
    "rejected": {"marker": "X", "markersize": 7, "color": "red", "markeredgecolor": "white", "markeredgewidth": 0.7},
    "site": {"marker": "^", "markersize": 7, "color": "orange", "markeredgecolor": "black", "markeredgewidth": 0.6},
}
SIZES = ("markersize", "markeredgewidth")
FEW_MARKS = 100  # more marks shrink, or they would hide the map


class Marks(NamedTuple):
    """Places to mark on a map, in one of the styles of `MARKS`."""

    style: str
    label: str
    at: Coordinates
    names: Sequence[str] = ()


def with_unit(name: str, unit: str) -> str:
    if not name and is_worth_showing(unit):
        return unit
    return labelled(name, DEGREES.get(unit, unit))


@dataclass(frozen=True, eq=False)
class View:
    run: Run
    grid: Grid

    @cached_property
    def flat(self) -> FlatMap:
        return flat_map_of(self.grid, self.run.dataset["signed_longitudes"])

    @property
    def is_line(self) -> bool:
        """Whether all its frames share one panel, as the rows of a diagram."""
        return not self.flat.y.size

    @property
    def size(self) -> tuple[float, float]:
        """The width and height of a panel, in inches."""
        flat = self.flat
        shape = 2.2 if self.is_line else np.clip(np.ptp(flat.x) / np.ptp(flat.y) / flat.aspect, 0.5, 2.8)
        return PANEL * shape**0.5, PANEL / shape**0.5

    def panels(self, figure: Any, rows: int, columns: int) -> Any:
        return figure.subplots(rows, columns, squeeze=False, subplot_kw={"projection": self.flat.projection})

    def shown(self, frames: Float[np.ndarray, "*frames points"]) -> Float[np.ndarray, "..."]:
        return np.where(self.flat.points == BLANK, np.nan, frames[..., self.flat.points])

    def draw(
        self, panel: Any, frames: Float[np.ndarray, "frames points"], labels: Sequence[str], **colours: Any
    ) -> Any:
        """Draw the first frame, or on a line all of them, and return what a colour bar needs."""
        flat = self.flat
        if self.is_line:
            edges = np.concatenate([flat.x[:1], (flat.x[1:] + flat.x[:-1]) / 2, flat.x[-1:]])
            drawn = panel.pcolormesh(
                edges, np.arange(len(labels) + 1) - 0.5, self.shown(frames[: len(labels)]), **colours
            )
            rows = np.unique(np.linspace(0, len(labels) - 1, 4).round().astype(int))
            panel.set_yticks(rows, [labels[row] for row in rows], parse_math=False)
        elif flat.points.ndim == 2:
            drawn = panel.pcolormesh(flat.x, flat.y, self.shown(frames[0]), rasterized=True, **colours)
        else:
            size = min(5e3 / len(flat.x), 60)
            panel.plot(flat.x, flat.y, "o", markersize=size**0.5, color="0.3", fillstyle="none", mew=0.3)  # for gaps
            drawn = panel.scatter(
                flat.x, flat.y, size, self.shown(frames[0]), edgecolors="0.3", lw=0.3, zorder=3, **colours
            )
        self._frame(panel)
        return drawn

    def arrows(self, panel: Any, vectors: Float[np.ndarray, "2 frames points"]) -> Any:
        """Draw the vectors of the first frame, on a scale that suits all the frames."""
        if not len(points := self.flat.arrows()):
            return None
        longest = np.nanquantile(np.append(np.hypot(*vectors[:, :, points]), 0), 0.98) + 1e-30
        x, y = self.flat.position(self.grid.coordinates[points])
        style = {"scale": 6 * longest, "scale_units": "inches", "pivot": "middle", "width": 0.004, "zorder": 4}
        return panel.quiver(x, y, *vectors[:, 0, points], color="black", edgecolor="white", linewidth=0.3, **style)

    def mark(self, panel: Any, marks: Sequence[Marks]) -> None:
        for style, label, at, names in (each for each in marks if 0 < len(each.at) <= MOST_MARKS):
            x, y = self.flat.position(at)
            look = MARKS[style] | {key: MARKS[style][key] * min(FEW_MARKS / len(at), 1) ** 0.25 for key in SIZES}
            panel.plot(x, y, linestyle="", label=label, zorder=5, scalex=False, scaley=False, **look)
            for name, *place in zip(names, x, y, strict=False):
                text = {"fontsize": "x-small", "parse_math": False, "path_effects": HALO, "zorder": 6}
                panel.annotate(name, place, (4, 3), textcoords="offset points", **text).set_in_layout(False)

    def _frame(self, panel: Any) -> None:
        flat = self.flat
        units = self.run.units | UNITS
        panel.tick_params(labelsize="x-small", length=2, pad=2)
        for axis, name, ticks in zip((panel.xaxis, panel.yaxis), flat.axes, flat.ticks, strict=True):
            axis.set_label_text(with_unit(name, units.get(name, "")), fontsize="small", parse_math=False)
            if ticks:
                axis.set_ticks(list(ticks), list(ticks.values()), **{"path_effects": HALO} if flat.projection else {})
            elif name:
                axis.set_major_locator(MaxNLocator(5))
        if not (flat.projection or self.is_line):
            panel.set_aspect(flat.aspect)
            panel.set_facecolor("0.93")
        if self.has_shores:
            panel.plot(*self.shores, color="0.1", linewidth=0.45, scalex=False, scaley=False, zorder=2)

    def in_user_units(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return places on the page in the grid's own coordinates. Only those of a projected globe differ."""
        if not self.flat.projection:
            return x, y
        (prime_meridian,), _ = self.flat.position(np.zeros((1, len(self.grid.axes))))
        turn = 360 if prime_meridian > np.pi / 2 else 0
        return np.degrees(x - prime_meridian) + turn, np.degrees(y)

    @property
    def has_shores(self) -> bool:
        return self.run.dataset["imported"] and is_geographic(self.grid)

    @cached_property
    def shores(self) -> tuple[np.ndarray, np.ndarray]:
        bounds = np.array(self.grid.bounds)
        lines = coastlines(np.ptp(bounds[0]))
        lines = np.hstack([lines, np.tile(bounds[2:].mean(axis=1), (len(lines), 1))])
        x, y = self.flat.position(lines)
        seam = abs(np.diff(x, prepend=x[0])) > np.ptp(self.flat.x) / 2
        hidden = seam | ~self.grid.contains(lines) | np.isnan(x + y)
        needed = ~(hidden & np.roll(hidden, 1))
        return np.where(hidden, np.nan, x)[needed], y[needed]
