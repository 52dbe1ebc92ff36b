"""One gridded file, and where each of its values lies in the series that all the files of an input make."""

from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.conventions import unit_of
from enfpde.data.readers.intake.interpret import Interpretation
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.options import ImportOptions
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.expectations import account_for, expected_by

UNTIMED = -1  # in the place of a frame's number


class Span(NamedTuple):
    """Frames that follow each other in the file."""

    selection: dict[Hashable, slice]  # by the file's dimensions
    frames: Int[np.ndarray, " frames"]  # their numbers in the series


class InputFile:
    def __init__(self, source: Source, series: Series, fitted: FittedRun, options: ImportOptions) -> None:
        self._found = found = Interpretation(source, options, expected_by(fitted), account_for(fitted))
        self._series = series
        self.axes = found.axes
        self.frames = cache(self._frames)
        # Reading drops the axes of length one. They are put back, unless flags have cut or renamed the axes.
        as_stored = source.data[found.axes.main]
        as_read = found.data[found.axes.main]
        is_whole = as_stored.size == as_read.size and set(as_read.dims) <= set(as_stored.dims)
        self.data = source.data if is_whole else found.data
        self.units = {str(name): unit_of(each.attrs) for name, each in self.data.items()}

    def spans(self, member: int, frames: range, in_series_order: bool) -> Iterator[Span]:
        """Yield the file's parts that hold some frames of the series.

        Written `in_series_order`, a span's frames must follow each other there too. Otherwise a frame with no time
        keeps its place, and comes with the first.
        """
        numbers = self.frames(member)
        wanted = (frames.start <= numbers) & (numbers < frames.stop)
        if frames.start == 0 and not in_series_order:
            wanted |= numbers == UNTIMED
        if not len(own := np.flatnonzero(wanted)):
            return
        breaks = (np.diff(own) != 1) | (in_series_order & (np.diff(numbers[own]) != 1))
        for run in np.split(own, np.flatnonzero(breaks) + 1):
            selection = {self.axes.frames: slice(run[0], run[-1] + 1), self.axes.members: slice(member, member + 1)}
            yield Span(selection, numbers[run])

    def arrange(self, values: Float[np.ndarray, "frames points"], like: xr.Variable) -> np.ndarray:
        """Return frames of the series' points in the layout of some frames of one of the file's variables."""
        size = prod(self._space.values())
        positions = self._found.space.arrange(np.arange(size).reshape(1, *self._space.values())).ravel()
        flat = np.full((len(values), size), np.nan, np.float32)
        flat[:, positions] = values
        frames = xr.Variable([self.axes.frames or "", *self._space], flat.reshape(len(flat), *self._space.values()))
        return (frames if self.axes.frames else frames[0]).set_dims(dict(like.sizes)).values

    def _frames(self, member: int) -> Int[np.ndarray, " frames"]:
        """Return the series' number for each of the file's frames."""
        times, clock = self._found.times({self.axes.members: member} if self.axes.members else {})
        known = np.isfinite(times)
        converted = self._series.clock.converted(times[known], clock)
        frames = np.full(len(times), UNTIMED)
        frames[known] = np.interp(converted, self._series.times, np.arange(len(self._series))).round()
        return frames

    @cached_property
    def _space(self) -> dict[Hashable, int]:
        return {dim: self.data.sizes[dim] for dim in self.axes.space}
