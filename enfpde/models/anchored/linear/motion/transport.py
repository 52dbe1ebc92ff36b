"""Carrying the anomalies at the training points with the flow, and the regressors for how they change on the way."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.grid import Grid
from enfpde.inference.algebra import namespace
from enfpde.models.anchored.linear.motion.optical_flow import OpticalFlow, Spectrum
from enfpde.models.anchored.linear.motion.raster import Fields, Map, Raster, Vectors

LAGS = 3  # frames, which show a change and how it is changing
BANDS = 4  # of scale, up to a width of 6.5 cells. What is wider makes one more.

Frame = Float[Any, "points channels"]
Frames = Float[Any, "lags points channels"]  # the latest first


class Carried(NamedTuple):
    """These fields arrive at each cell at the end of a step."""

    latest: Fields  # the anomalies of the latest frame
    changes: Float[Any, "*space lags-1*channels"]  # along each trajectory, in each of the steps before that frame
    variance: Fields  # of the latest frame's error
    inflow: Map  # the share that comes from beyond an edge or from a masked cell, and so was never seen


class Transport(eqx.Module):
    periodic: tuple[bool, ...] = eqx.field(static=True)
    cells: Int[Any, " points"]  # the number of each training point's cell
    nearest: Int[Any, "*space"]  # the training point that stands for each cell
    background: Frame  # the mean where it moves with the anomalies, as a tracer's does, and zero where it stays

    @classmethod
    def on(cls, grid: Grid, cells: Int[np.ndarray, " points"], background: Frame) -> Self:
        raster = Raster.of(grid)
        positions = raster.positions(cells).reshape(len(grid.coordinates), -1)
        nearest = KDTree(positions[cells]).query(positions)[1].reshape(grid.shape)
        return cls(raster.periodic, cells.astype(np.int32), nearest.astype(np.int32), background.astype(np.float32))

    @property
    def raster(self) -> Raster:
        return Raster(self.nearest.shape, self.periodic)

    @property
    def is_masked(self) -> Map:
        """The map is one in the cells that have no training point, and zero in the others."""
        numbers = namespace(self.nearest).arange(self.nearest.size).reshape(self.nearest.shape)
        return (self.cells[self.nearest] != numbers)[..., None].astype(np.float32)

    def on_grid(self, values: Float[Any, "points *rest"]) -> Float[Any, "*space_and_rest"]:
        return values[self.nearest]

    def at_points(self, fields: Float[Any, "*space_and_rest"]) -> Float[Any, "points *rest"]:
        return fields.reshape(self.nearest.size, *fields.shape[self.nearest.ndim :])[self.cells]

    def correction(
        self, frames: Frames, shares_read: Float[Any, " lags"], expected: Sequence[Vectors], spectrum: Spectrum
    ) -> Vectors:
        """Return what the frames add to the velocities that were `expected` of the steps between them."""
        xp = namespace(frames, shares_read)
        steps = range(len(frames) - 1)
        # A kriged frame says no more than its readings do, and an earlier step says less of the present velocity.
        weights = [xp.min(shares_read[: step + 2]) / (step + 1) * (1 - self.is_masked) for step in steps]
        wholes = [self.on_grid(frame + self.background) for frame in frames]
        return OpticalFlow(self.raster).correction(wholes, expected, weights, spectrum)

    def carry(self, frames: Frames, variance: Frame, velocities: Sequence[Vectors]) -> Carried:
        """Carry the frames to the end of a step. Its velocity comes first, and then those of the steps before it.

        With fewer velocities than frames, the earlier frames are left out and their changes are zero.
        """
        xp = namespace(frames, *velocities)
        raster = self.raster
        path = raster.trajectories(velocities)
        arrived = []
        inflows = []
        for frame, departures in zip(frames, path, strict=False):
            fields = xp.concatenate([self.on_grid(frame + self.background), self.is_masked], axis=-1)
            sampled = raster.sample(fields, departures)
            arrived.append(sampled[..., :-1])
            inflows.append(xp.maximum(raster.outside(departures), sampled[..., -1:].clip(0, 1)))

        changes = [xp.zeros_like(arrived[0])] * (LAGS - 1)
        for step, (later, earlier) in enumerate(pairwise(arrived)):
            changes[step] = (1 - inflows[step + 1]) * (later - earlier)
        return Carried(
            latest=arrived[0] - self.on_grid(self.background),
            changes=xp.concatenate(changes, axis=-1),
            variance=xp.maximum(raster.sample(self.on_grid(variance), path[0]), 0),
            inflow=inflows[0],
        )

    def regressors_of_growth(
        self, carried: Carried, numbers: Float[Any, " numbers"], maps: Float[Any, "points maps"]
    ) -> Float[Any, "points regressors"]:
        """Return what the growth or decay in one step is linear in.

        Small features die sooner than large ones, so each band of scales has its own autoregression, as in the S-PROG
        method of nowcasting. What flows in has weights of its own, and the drivers may be sources.
        """
        xp = namespace(carried.latest)
        latest = self._bands(carried.latest)
        fields = xp.concatenate([latest, carried.inflow * latest, self._bands(carried.changes)], axis=-1)
        everywhere = xp.broadcast_to(numbers, (len(maps), len(numbers)))
        return xp.concatenate([self.at_points(fields), everywhere, maps], axis=-1)

    def regressors_of_variance(self, carried: Carried, growth: Frame) -> Float[Any, "points channels regressors"]:
        """Return what the variance of the error after a step is linear in. The first is the variance before it.

        Errors are made where the field is rough, where it changes, and where it flows in.
        """
        xp = namespace(carried.latest)
        raster = self.raster
        roughness = xp.sum(raster.gradient(carried.latest) ** 2, axis=-1)
        last_change = carried.changes[..., : growth.shape[-1]]
        sources = xp.stack([carried.variance, self.on_grid(growth) ** 2, last_change**2, roughness], axis=-1)
        smoothed = raster.cascade(sources, BANDS - 1)
        near = smoothed[1]
        wide = smoothed[-1]
        ones = xp.ones_like(sources[..., :1])
        inflow = carried.inflow[..., None]
        return self.at_points(xp.concatenate([near, wide, inflow * wide[..., -1:], inflow * ones, ones], axis=-1))

    def _bands(self, fields: Fields) -> Fields:
        """Split the fields into bands of scale, which add up to them."""
        smoothed = self.raster.cascade(fields, BANDS)
        details = [finer - coarser for finer, coarser in pairwise(smoothed)]
        return namespace(fields).concatenate([*details, smoothed[-1]], axis=-1)
