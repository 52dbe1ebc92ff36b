"""The maps that a page lets its reader explore. `templates/explorer.js` draws what is described here.

A scene is one forecast. Each of its fields has layers to choose from, and a time series for each place that is clicked.
"""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.configuration.settings import Tree
from enfpde.geometry.flat_map import BLANK
from enfpde.geometry.grid import UNITS, Coordinates
from enfpde.report.views import View, with_unit

PAGE_VALUES = 750_000  # of all scenes together. They take 4 MB, beside the 5 MB of the plotting library.
MOST_CELLS = 128**2  # of a map. A finer one is thinned evenly.
MOST_PLACES = 2000  # that are drawn as dots

Values = Float[np.ndarray, "frames cells"]


@dataclass(frozen=True, eq=False)
class Surface:
    """Where values are drawn: on the cells of a raster, as dots, or along a line."""

    view: View
    kind: Literal["raster", "dots", "line"]
    x: Float[np.ndarray, " columns"]  # the edges of a raster's cells, or else the places
    y: Float[np.ndarray, " rows"]
    points: Int[np.ndarray, " cells"]  # whose value each cell shows, or `BLANK`
    names: Sequence[str] = ()  # of the dots
    sites: int = 0  # how many of the first dots are sites that the user named

    @classmethod
    def of(cls, view: View) -> Self:
        """Return the surface that shows a whole grid."""
        flat = view.flat
        if view.is_line:
            step = -(-len(flat.x) // MOST_PLACES)
            return cls(view, "line", flat.x[::step], flat.y, flat.points[::step])
        if flat.points.ndim == 1 or flat.x.ndim == 2:  # stations, or the curved cells of a ball
            points = flat.points.ravel()
            return cls.of_places(view, view.grid.coordinates, points[:: -(-len(points) // MOST_PLACES)])
        step = int(np.ceil(np.sqrt(flat.points.size / MOST_CELLS)))
        x, y = view.in_user_units(*(np.append(edges[:-1:step], edges[-1]) for edges in (flat.x, flat.y)))
        return cls(view, "raster", x, y, flat.points[::step, ::step].ravel())

    @classmethod
    def of_places(
        cls, view: View, at: Coordinates, points: Int[np.ndarray, " dots"] | None = None, names: Sequence[str] = ()
    ) -> Self:
        """Return dots at some `points` of the places, or at all. Those that have no name go by their coordinates."""
        points = np.arange(len(at)) if points is None else points
        axes = view.grid.axes
        unnamed = (zip(axes, place, strict=True) for place in at[points[len(names) :]])
        labels = [*names, *(", ".join(f"{axis} {value:.5g}" for axis, value in place) for place in unnamed)]
        return cls(view, "dots", *view.in_user_units(*view.flat.position(at[points])), points, labels, len(names))

    def take(self, frames: Float[np.ndarray, "frames points"]) -> Values:
        return np.where(self.points == BLANK, np.nan, frames[:, self.points])

    def described(self) -> Tree:
        view = self.view
        flat = view.flat
        units = view.run.units | UNITS
        ticks = None if flat.projection else flat.ticks[1]
        shores = view.in_user_units(*view.shores) if view.has_shores else (np.zeros(0), np.zeros(0))
        return {
            "kind": self.kind,
            "across": self.x,
            "up": self.y,
            "names": self.names,
            "sites": self.sites,
            "labels": [with_unit(axis, units.get(axis, "")) for axis in flat.unprojected_axes],
            "aspect": flat.aspect,
            "ticks": ticks and {"tickvals": list(ticks), "ticktext": list(ticks.values())},
            "caption": flat.caption,
            "shores": [np.round(each, 3) for each in shores],
        }


class Layer(NamedTuple):
    name: str
    kind: str  # "mean", "std", "error" or "chance". Layers of the first kind share their scale.
    unit: str
    surface: Surface
    values: Values  # with one frame, if it does not change with the lead


class Readings(NamedTuple):
    cells: Int[np.ndarray, " readings"]
    times: np.ndarray
    values: Float[np.ndarray, " readings"]
    rejected: Bool[np.ndarray, " readings"]


class Series(NamedTuple):
    """What a click on a place shows."""

    surface: Surface
    lines: dict[str, Values]  # by name. The first has the interval.
    interval: Float[np.ndarray, "2 frames cells"] | None = None
    readings: Readings | None = None


class FieldMaps(NamedTuple):
    name: str
    unit: str
    layers: Sequence[Layer]
    series: Series | None = None


class Scene(NamedTuple):
    label: str
    frames: Sequence[str]  # their captions
    times: np.ndarray  # of the frames, as numbers or dates
    time_label: str
    fields: Sequence[FieldMaps]
    sensors: Surface | None = None  # to mark, where the forecast started from a few


def frames_affordable(cells: int, layers: int, scenes: int = 1) -> int:
    """Return how many frames each of so many scenes may have, with so many `layers` of all fields."""
    return max(PAGE_VALUES // (scenes * layers * cells), 1)


@dataclass
class Packer:
    """It turns a page's contents into JSON. Surfaces and large arrays are kept once, and are referred to by number."""

    surfaces: dict[Surface, int] = field(default_factory=dict)
    arrays: dict[bytes, int] = field(default_factory=dict)

    def pack(self, contents: Any) -> Tree:
        plain = self._plain(contents)
        return {
            "contents": plain,
            "surfaces": [self._plain(each.described()) for each in self.surfaces],
            "arrays": [b64encode(each).decode() for each in self.arrays],
        }

    def _plain(self, part: Any) -> Any:
        match part:
            case Surface():
                return self.surfaces.setdefault(part, len(self.surfaces))
            case Layer() | Series():
                return {name: self._with_packed_arrays(each) for name, each in part._asdict().items()}
            case tuple() if hasattr(part, "_asdict"):
                return self._plain(part._asdict())
            case dict():
                return {name: self._plain(each) for name, each in part.items()}
            case np.ndarray() if part.dtype.kind == "M":
                return np.datetime_as_string(part, "s").tolist()
            case np.ndarray() | np.generic():
                return self._plain(part.tolist())
            case list() | tuple():
                return [self._plain(each) for each in part]
            case float() if not np.isfinite(part):
                return None
        return part

    def _with_packed_arrays(self, part: Any) -> Any:
        if isinstance(part, np.ndarray):
            return self.arrays.setdefault(part.astype("<f4").tobytes(), len(self.arrays))
        if isinstance(part, dict):  # as pairs, since JSON need not keep the order of names
            return [[name, self._with_packed_arrays(each)] for name, each in part.items()]
        return self._plain(part)
