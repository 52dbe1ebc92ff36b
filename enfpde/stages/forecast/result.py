"""A prediction at the points that were asked for, as a labelled dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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
from enfpde.errors import InputError
from enfpde.geometry import longitudes
from enfpde.geometry.grid import Grid
from enfpde.geometry.shapes import Shape
from enfpde.stages.forecast.derivatives import gradient
from enfpde.stages.forecast.expectations import Sites
from enfpde.stages.forecast.gis import with_grid_mapping
from enfpde.stages.forecast.outputs import MARK
from enfpde.stages.forecast.prediction import ALL, AbstractPrediction, Chosen, Prediction
from enfpde.stages.forecast.rows import RowPrediction

MAX_VALUES = 2**27


class Layer(NamedTuple):
    name: str
    unit: str
    kind: str  # "mean", "std", "quantile", "chance", "slope" or "members"
    field: int
    values: Float[np.ndarray, "*members frames points"]


@dataclass(frozen=True, eq=False)
class Result:
    prediction: AbstractPrediction
    sites: Sites | None

    @cached_property
    def grid(self) -> Grid:
        """The sites, or else a regular grid, or else the new mesh, or else the training grid."""
        return self.sites.mesh if self.sites else self.whole

    @property
    def crs(self) -> Crs | None:
        """The reference system of the output's coordinates. Gridded sites keep their own."""
        return self.sites.crs if self.sites and self.sites.like is not None else self.prediction.contents.run.crs

    def dataset(self) -> xr.Dataset:
        contents, grid, sites, (sizes, frames) = self.prediction.contents, self.grid, self.sites, self.prediction.outer
        like, run = sites.like if sites else None, contents.run
        dimensions = (self._point,) if grid.mesh else grid.dimensions
        sizes = sizes | (dict(zip(dimensions, grid.shape, strict=True)) if like is None else dict(like.sizes))
        variables: dict[str, Any] = {}
        for name, unit, _, _, values in self.layers(grid):
            own = {"member": len(values)} | sizes if values.ndim == 3 else sizes
            values = values.reshape(*own.values()).astype(np.float32, copy=False)
            variables[name] = list(own), values, unit_attributes(unit)
        for name, unit in run.dataset["units"].items():
            for suffix in ("", "_members"):
                if all(parts := [variables.get(name + part + suffix) for part in angles.COMPONENTS]):
                    (dims, sine, _), (_, cosine, _) = filter(None, parts)
                    variables[name + suffix] = dims, angles.direction(unit, sine, cosine), {"units": unit}
        if count := self.prediction.request.members:
            frames = {"member": np.arange(count)} | frames
        places = {name: place for name, place in self._places().items() if name not in (*variables, *frames)}
        labelled = with_grid_mapping(xr.Dataset(variables, frames | places, {MARK: run.name}), self.crs)
        if self.sites or not isinstance(self.prediction, Prediction) or self.prediction.meshes[0]:
            return labelled
        found, trained_signed = self.prediction.readings.starts[0].found, run.dataset["signed_longitudes"]
        return longitudes.as_given(labelled, grid, found.signed_longitudes, trained_signed, found.coordinates)

    @cached_property
    def whole(self) -> Grid:
        """The grid, were no sites given."""
        first, *others = dict.fromkeys(self.prediction.meshes)
        if points := self.prediction.request.grid:
            return self.prediction.contents.regular_grid(points)
        return self.prediction.contents.map_grid if others or first is None else first

    @property
    def _point(self) -> str:
        """The name of the dimension along scattered points."""
        return "row" if isinstance(self.prediction, RowPrediction) else "point"

    def _places(self) -> dict[Any, Any]:
        contents, grid, sites = self.prediction.contents, self.grid, self.sites
        if sites and sites.like is not None:
            return {name: each.variable for name, each in sites.like.coords.items()}
        labels = {str(name): (self._point, each.to_numpy()) for name, each in sites.labels.items()} if sites else {}
        return labels | {
            axis: (self._point if grid.mesh else axis, nodes, contents.grid.attributes(axis, contents.run.units))
            for axis, nodes in grid.axes.items()
        }

    def layers(self, grid: Grid, chosen: Chosen = ALL) -> Iterator[Layer]:
        """Blank in holes, and where the training data never had a value. Of `chosen` frames, no members or slopes."""
        prediction, meshes = self.prediction, self.prediction.meshes_of(chosen)
        copies = (1 + len(prediction.request.quantiles) + (prediction.request.members or 0) * (chosen is ALL)) * len(
            prediction.contents.lift.fields
        )
        if copies * len(meshes) * prod(grid.shape) > MAX_VALUES:
            raise InputError(f"A forecast may hold {MAX_VALUES:,} values. Ask for fewer times, points or members.")
        voids = {mesh: self._void(mesh, grid) for mesh in set(meshes)}
        void = np.array([voids[mesh] for mesh in meshes]) if any(map(np.any, voids.values())) else None
        makers = [self._moments, self._slopes, self._members] if chosen is ALL else [self._moments]
        for layer in (layer for make in makers for layer in make(grid.coordinates, chosen)):
            yield (
                layer if void is None else layer._replace(values=np.where(void[..., layer.field], np.nan, layer.values))
            )

    def _moments(self, at: np.ndarray, chosen: Chosen) -> Iterator[Layer]:
        contents, request = self.prediction.contents, self.prediction.request
        forecast, thresholds = self.prediction.forecast(at, request.error_bars, chosen), request.thresholds(contents)
        distribution, levels = forecast.distribution, request.levels()
        quantiles = {suffix: distribution.quantile(level) for suffix, level in levels.items()} if distribution else {}
        for index, (name, unit) in enumerate(fields := contents.run.dataset["fields"].items()):
            yield Layer(name, unit, "mean", index, forecast.mean[..., index])
            if forecast.std is not None:
                yield Layer(name + STD, unit, "std", index, forecast.std[..., index])
            for suffix, quantile in quantiles.items():
                yield Layer(name + suffix, unit, "quantile", index, quantile[..., index])
            for threshold in (each for each in thresholds if each.field == name):
                assert distribution is not None
                chance = distribution.chance_above if threshold.side == "above" else distribution.chance_below
                chances = chance(np.full(len(fields), threshold.value))[..., index]
                yield Layer(threshold.name, DIMENSIONLESS, "chance", index, chances)

    def _slopes(self, at: np.ndarray, _: Chosen) -> Iterator[Layer]:
        prediction, contents = self.prediction, self.prediction.contents
        if not prediction.request.derivatives:
            return
        slopes = dict(gradient(lambda moved: prediction.forecast(moved, False).mean, at, contents.grid))
        per = {axis: contents.grid.attributes(axis, contents.run.units).get("units", "") for axis in slopes}
        if isinstance(prediction, Prediction) and not contents.run.is_survey:
            slopes["time"], per["time"] = prediction.rates(at), contents.run.clock.time_unit
        for index, (name, unit) in enumerate(contents.run.dataset["fields"].items()):
            for along, values in slopes.items():
                yield Layer(f"d{name}_d{along}", _ratio(unit, per[along]), "slope", index, values[..., index])

    def _members(self, at: np.ndarray, _: Chosen) -> Iterator[Layer]:
        if isinstance(self.prediction, Prediction) and self.prediction.request.members:
            members = self.prediction.members(at)
            for index, (name, unit) in enumerate(self.prediction.contents.run.dataset["fields"].items()):
                yield Layer(f"{name}_members", unit, "members", index, members[..., index])

    def _void(self, mesh: Grid | None, grid: Grid) -> Bool[np.ndarray, "points fields"]:
        contents = self.prediction.contents
        trained = contents.grid
        never = np.isnan(contents.climate.mean) & (not contents.run.dataset["moving"])
        void = never if grid is trained else np.zeros((len(grid.coordinates), never.shape[1]), bool)
        is_map = not grid.mesh or bool(self.sites and grid is self.grid and self.sites.like is not None)
        if grid is not trained and is_map and not trained.mesh and never.any():
            places = contents.geometry.domain.places
            void = never[KDTree(places(trained.coordinates)).query(places(grid.coordinates))[1]]
        mesh = mesh or (trained if trained.cells is not None else grid)
        if mesh is not grid and (shape := Shape.of(mesh, trained)).is_evident:
            void = void | shape.is_void(grid.coordinates)[:, None]
        return void


def _ratio(unit: str, per: str) -> str:
    if not is_worth_showing(per):
        return unit
    return f"{unit.removesuffix(DIFFERENCE) or DIMENSIONLESS} / {per}"
