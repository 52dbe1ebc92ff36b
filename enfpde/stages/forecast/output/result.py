"""A prediction at the points that were asked for, as a labelled dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from enfpde.data.crs import Crs
from enfpde.data.readers import angles
from enfpde.data.readers.names import STD
from enfpde.data.units import DIFFERENCE, DIMENSIONLESS, is_worth_showing, unit_attributes
from enfpde.geometry import longitudes
from enfpde.geometry.grid import Grid
from enfpde.geometry.shapes import Shape
from enfpde.messages.errors import InputError
from enfpde.stages.forecast.inputs.targets import Targets
from enfpde.stages.forecast.output.files import MARK
from enfpde.stages.forecast.output.gis import with_grid_mapping
from enfpde.stages.forecast.run.derivatives import gradient
from enfpde.stages.forecast.run.prediction import ALL, AbstractPrediction, Chosen, Prediction
from enfpde.stages.forecast.run.rows import RowPrediction

MAX_VALUES = 2**27


class Layer(NamedTuple):
    """One variable of the output, such as a field's mean or a chance."""

    name: str
    unit: str
    kind: str  # "mean", "std", "quantile", "chance", "slope" or "members"
    field: int
    values: Float[np.ndarray, "*members frames points"]


@dataclass(frozen=True, eq=False)
class Result:
    """A prediction with the points at which it is wanted."""

    prediction: AbstractPrediction
    targets: Targets | None

    @cached_property
    def grid(self) -> Grid:
        """The points of the output: the targets, or else the `whole` domain."""
        return self.targets.mesh if self.targets else self.whole

    @property
    def crs(self) -> Crs | None:
        """The reference system of the output's coordinates. Gridded sites keep their own."""
        return self.targets.crs if self.targets and self.targets.like is not None else self.prediction.fitted.run.crs

    def site_names(self, most: int) -> list[str]:
        """Return the names of the first few targets, if those are single sites and no grid, mesh or rows with times."""
        targets = self.targets
        if targets is None or targets.like is not None or targets.mesh.cells is not None or targets.times is not None:
            return []
        names = targets.labels.iloc[:, 0] if targets.labels.size else range(1, len(self.grid.coordinates) + 1)
        return [str(name) for name in islice(names, most)]

    def dataset(self) -> xr.Dataset:
        """Forecast at all the points, and label the arrays."""
        prediction = self.prediction
        run = prediction.fitted.run
        variables = self._variables()
        variables |= _directions(variables, run.dataset["units"])
        coordinates = prediction.frame_axes.coordinates
        if members := prediction.request.members:
            coordinates = {"member": np.arange(members)} | coordinates
        places = {name: place for name, place in self._places().items() if name not in (*variables, *coordinates)}
        dataset = with_grid_mapping(xr.Dataset(variables, coordinates | places, {MARK: run.name}), self.crs)
        if self.targets or not isinstance(prediction, Prediction) or prediction.meshes[0]:
            return dataset
        readings = prediction.inputs.starts[0].as_read
        trained_signed = run.dataset["signed_longitudes"]
        return longitudes.as_given(
            dataset, self.grid, readings.signed_longitudes, trained_signed, readings.observations.coordinates
        )

    def _variables(self) -> dict[str, Any]:
        """Return each layer as xarray takes it: its dimensions, its values and its attributes."""
        if self.targets and self.targets.like is not None:
            space = dict(self.targets.like.sizes)
        else:
            dimensions = (self._point,) if self.grid.mesh else self.grid.dimensions
            space = dict(zip(dimensions, self.grid.shape, strict=True))
        sizes = self.prediction.frame_axes.sizes | space
        variables = {}
        for layer in self.layers(self.grid):
            own = {"member": len(layer.values)} | sizes if layer.kind == "members" else sizes
            values = layer.values.reshape(*own.values()).astype(np.float32, copy=False)
            variables[layer.name] = list(own), values, unit_attributes(layer.unit)
        return variables

    @cached_property
    def whole(self) -> Grid:
        """A grid of the whole domain: the regular one that was asked for, or the new mesh, or the training grid."""
        first, *others = dict.fromkeys(self.prediction.meshes)
        if points := self.prediction.request.grid:
            return self.prediction.fitted.regular_grid(points)
        return self.prediction.fitted.map_grid if others or first is None else first

    @property
    def _point(self) -> str:
        """The name of the dimension along scattered points."""
        return "row" if isinstance(self.prediction, RowPrediction) else "point"

    def _places(self) -> dict[Any, Any]:
        fitted = self.prediction.fitted
        grid = self.grid
        targets = self.targets
        if targets and targets.like is not None:
            return {name: each.variable for name, each in targets.like.coords.items()}
        labels = {str(name): (self._point, each.to_numpy()) for name, each in targets.labels.items()} if targets else {}
        return labels | {
            axis: (self._point if grid.mesh else axis, nodes, fitted.grid.attributes(axis, fitted.run.units))
            for axis, nodes in grid.axes.items()
        }

    def layers(self, grid: Grid, chosen: Chosen = ALL) -> Iterator[Layer]:
        """Yield the layers on a grid, with gaps in holes and where the training data never had a value.

        Some `chosen` frames, as a picture shows, come without members and slopes.
        """
        request = self.prediction.request
        meshes = self.prediction.meshes_of(chosen)
        members = (request.members or 0) if chosen is ALL else 0
        copies = (1 + len(request.quantiles) + members) * len(self.prediction.fitted.lift.fields)
        if copies * len(meshes) * prod(grid.shape) > MAX_VALUES:
            raise InputError(f"A forecast may hold {MAX_VALUES:,} values. Ask for fewer times, points or members.")
        voids = {mesh: self._void(mesh, grid) for mesh in set(meshes)}
        void = np.array([voids[mesh] for mesh in meshes]) if any(map(np.any, voids.values())) else None
        layers = self._moments(grid.coordinates, chosen)
        if chosen is ALL:
            layers = chain(layers, self._slopes(grid.coordinates), self._members(grid.coordinates))
        for layer in layers:
            if void is not None:
                layer = layer._replace(values=np.where(void[..., layer.field], np.nan, layer.values))
            yield layer

    def _moments(self, at: np.ndarray, chosen: Chosen) -> Iterator[Layer]:
        """Yield each field's mean, standard deviation, quantiles and chances, which all come from one distribution."""
        fitted = self.prediction.fitted
        request = self.prediction.request
        forecast = self.prediction.forecast(at, request.error_bars, chosen)
        thresholds = request.thresholds(fitted)
        distribution = forecast.distribution
        levels = request.levels()
        quantiles = {suffix: distribution.quantile(level) for suffix, level in levels.items()} if distribution else {}
        for index, (name, unit) in enumerate(fields := fitted.run.dataset["fields"].items()):
            yield Layer(name, unit, "mean", index, forecast.mean[..., index])
            if forecast.std is not None:
                yield Layer(name + STD, unit, "std", index, forecast.std[..., index])
            for suffix, quantile in quantiles.items():
                yield Layer(name + suffix, unit, "quantile", index, quantile[..., index])
            for threshold in thresholds:
                if threshold.field == name:
                    assert distribution is not None
                    chance = distribution.chance_above if threshold.side == "above" else distribution.chance_below
                    chances = chance(np.full(len(fields), threshold.value))[..., index]
                    yield Layer(threshold.name, DIMENSIONLESS, "chance", index, chances)

    def _slopes(self, at: np.ndarray) -> Iterator[Layer]:
        prediction = self.prediction
        fitted = prediction.fitted
        if not prediction.request.derivatives:
            return
        slopes = dict(gradient(lambda moved: prediction.forecast(moved, False).mean, at, fitted.grid))
        per = {axis: fitted.grid.attributes(axis, fitted.run.units).get("units", "") for axis in slopes}
        if isinstance(prediction, Prediction) and not fitted.run.is_survey:
            slopes["time"] = prediction.rates(at)
            per["time"] = fitted.run.clock.time_unit
        for index, (name, unit) in enumerate(fitted.run.dataset["fields"].items()):
            for along, values in slopes.items():
                yield Layer(f"d{name}_d{along}", _ratio(unit, per[along]), "slope", index, values[..., index])

    def _members(self, at: np.ndarray) -> Iterator[Layer]:
        if isinstance(self.prediction, Prediction) and self.prediction.request.members:
            members = self.prediction.members(at)
            for index, (name, unit) in enumerate(self.prediction.fitted.run.dataset["fields"].items()):
                yield Layer(f"{name}_members", unit, "members", index, members[..., index])

    def _void(self, mesh: Grid | None, grid: Grid) -> Bool[np.ndarray, "points fields"]:
        """Mark the points that lie in a hole of the `mesh`, or where the training data never had a value."""
        fitted = self.prediction.fitted
        trained = fitted.grid
        never = np.isnan(fitted.climate.mean) & (not fitted.run.dataset["moving"])
        void = never if grid is trained else np.zeros((len(grid.coordinates), never.shape[1]), bool)
        is_map = not grid.mesh or bool(self.targets and grid is self.grid and self.targets.like is not None)
        if grid is not trained and is_map and not trained.mesh and never.any():
            places = fitted.geometry.domain.places
            void = never[KDTree(places(trained.coordinates)).query(places(grid.coordinates))[1]]
        mesh = mesh or (trained if trained.cells is not None else grid)
        if mesh is not grid and (shape := Shape.of(mesh, trained)).is_evident:
            void = void | shape.is_void(grid.coordinates)[:, None]
        return void


def _ratio(unit: str, per: str) -> str:
    if not is_worth_showing(per):
        return unit
    return f"{unit.removesuffix(DIFFERENCE) or DIMENSIONLESS} / {per}"


def _directions(variables: dict[str, Any], units: dict[str, str]) -> dict[str, Any]:
    """Return the angle of each direction whose sine and cosine are among the variables."""
    directions = {}
    for name, unit in units.items():
        for suffix in ("", "_members"):
            sine, cosine = (variables.get(name + part + suffix) for part in angles.COMPONENTS)
            if sine and cosine:
                directions[name + suffix] = sine[0], angles.direction(unit, sine[1], cosine[1]), {"units": unit}
    return directions
