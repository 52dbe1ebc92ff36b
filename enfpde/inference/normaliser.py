"""From a dataset's points, values and conditions to the normalised ones that a model sees, and back."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import ArrayLike, Float

from enfpde.data.observations import Conditions, Frames, Observations, Schedule
from enfpde.data.scaling import Channels, Scaling, Standard
from enfpde.geometry.grid import Coordinates
from enfpde.inference.model import Drivers, Forcing, Sample, Scalars, Sizes
from enfpde.inference.study_area import StudyArea

LEAST_VARIABILITY = 1e-2  # so that a point that never varied in training still has an error bar

Summarise = Callable[[Sample], Float[ArrayLike, "latents features"]]  # with the features of one field after another


@dataclass(frozen=True, eq=False)
class Normaliser:
    study_area: StudyArea
    scaling: Scaling
    parameters: Standard
    static: Standard
    forcing: Standard
    forcing_fields: Standard
    vectors: Channels  # that turn with the symmetry
    parameter_range: Float[np.ndarray, "2 parameters"] | None = None  # of the training data

    @property
    def sizes(self) -> Sizes:
        scalars = (
            len(self.parameters.mean) + 2 * bool(self.study_area.climate.cycle.phases) + 2 * len(self.forcing.mean)
        )
        maps = len(self.static.mean) + 2 * len(self.forcing_fields.mean)
        return Sizes(len(self.scaling.spread), scalars, maps, self.vectors)

    @property
    def forced(self) -> bool:
        return bool(len(self.forcing.mean) or len(self.forcing_fields.mean))

    def embed(self, coordinates: Coordinates) -> Float[np.ndarray, "points dim"]:
        return self.study_area.domain.embed(coordinates).astype(np.float32)

    def frames(self, values: Frames, times: Float[np.ndarray, " frames"]) -> Frames:
        """Scale whole frames of the training grid."""
        grid = self.study_area.grid
        climate = self.study_area.climate
        background = climate.frames(times) if self.scaling.anomalies else self.scaling.background(grid.coordinates)
        return ((values - background) / self.scaling.spread).astype(np.float32)

    def sample(self, readings: Observations) -> Sample:
        values = self.study_area.anomalies(readings) if self.scaling.anomalies else readings.values
        scaled = (values - self.scaling.background(readings.coordinates)) / self.scaling.spread
        return Sample.of(self.embed(readings.coordinates), scaled, readings.weights)

    def unscaled(self, scaled: Frames, times: Float[np.ndarray, " frames"], at: Coordinates) -> Frames:
        values = scaled * self.scaling.spread + self.scaling.background(at)
        return values + self.study_area.climate_at(at).frames(times) if self.scaling.anomalies else values

    def variability(self) -> Float[np.ndarray, "points channels"]:
        """Return the variance at each training point, relative to the typical one.

        A model that keeps a symmetry may not know it, and gets ones.
        """
        variance = np.nan_to_num(self.study_area.climate.variance / self.scaling.spread**2, nan=1)
        return (np.maximum(variance, LEAST_VARIABILITY) if self.scaling.anomalies else np.ones_like(variance)).astype(
            np.float32
        )

    def plain(self) -> "Normaliser":
        """Return a normaliser for values that are scaled already."""
        ones = np.ones_like(self.scaling.spread)
        return replace(self, scaling=Scaling(0, np.zeros(1), 0 * ones[None], ones))

    def static_fields(self, conditions: Conditions) -> Sample:
        rows = slice(None if conditions.static.size else 1)  # with no fields, one point says as much as all
        return Sample.of(self.embed(conditions.coordinates[rows]), self.static(conditions.static[rows]))

    def scalars(self, parameters: Float[np.ndarray, "*batch parameters"], start: np.ndarray | float) -> Scalars:
        return Scalars.of(
            self.parameters(parameters), start, self.study_area.climate.cycle, self.study_area.frame_interval
        )

    def within_range(self, parameters: Float[np.ndarray, " parameters"]) -> Float[np.ndarray, " parameters"]:
        """Return the nearest parameters that the training data spans."""
        return parameters if self.parameter_range is None else parameters.clip(*self.parameter_range)

    def drivers(self, summarise: Summarise, conditions: Conditions, start: float) -> Drivers:
        """Return the conditions as the dynamics take them. With no schedule, each forcing has its mean."""
        static = summarise(self.static_fields(conditions))
        scalars = self.scalars(conditions.parameters, start)
        return Drivers(static, scalars, self.forcing_of(summarise, conditions.forcing))

    def forcing_of(self, summarise: Summarise, schedule: Schedule | None) -> Forcing | None:
        """Return a schedule as a model takes it, with knots a frame apart as in training."""
        if not self.forced:
            return None
        if schedule is None:
            points = self.study_area.grid.coordinates
            usual = self.forcing_fields.mean
            schedule = Schedule(np.zeros(1), self.forcing.mean[None], points, np.tile(usual, (1, len(points), 1)))
        frames = np.arange(max(np.ceil(schedule.leads[-1] / self.study_area.frame_interval - 1e-6), 1) + 1)
        _, numbers, coordinates, fields = schedule.at(frames * self.study_area.frame_interval)
        return Forcing(frames.astype(np.float32), self.forcing(numbers), self.summaries(summarise, coordinates, fields))

    def summaries(
        self, summarise: Summarise, coordinates: Coordinates, fields: Frames
    ) -> Float[np.ndarray, "frames #latents features"]:
        """Return the model's summary of each frame of the forcing fields."""
        if not fields.shape[-1]:
            return np.zeros((len(fields), 1, 0), np.float32)
        features = np.asarray(summarise(Sample.of(self.embed(coordinates), np.hstack([*self.forcing_fields(fields)]))))
        return features.reshape(len(features), len(fields), -1).swapaxes(0, 1).astype(np.float32)
