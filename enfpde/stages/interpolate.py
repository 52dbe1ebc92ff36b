"""From readings to a map, in one command."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from enfpde.data.readers.formats import Input
from enfpde.errors import InputError
from enfpde.models.contents import MAP_POINTS, Contents
from enfpde.stages.forecast import AbstractPrediction, Request, forecast
from enfpde.stages.forecast.outputs import FORMATS
from enfpde.stages.one_command import Job, tell_held_out_error


def interpolate(
    job: Job, at: Input | None, grid: int | None, times: Sequence[Any], tell: Callable[[AbstractPrediction], None]
) -> xr.Dataset:
    """Map each field at the `times`, or else at the time of each row of `at`, or else in every frame."""
    if at is not None and grid is not None:
        raise InputError("Give either --at or --grid.")
    job.require_writable(FORMATS, [at])
    contents = job.contents()
    request = Request(
        observations=job.sources,
        times=times,
        at=at,
        grid=_default_grid(contents) if at is None and grid is None else grid,
        forcing=job.sources if contents.normaliser.forced else (),
        options=job.reading_options,
        overwrite=job.overwrite,
        every_frame=True,
    )
    found = forecast(contents, request, tell, job.out, job.picture)[0]
    tell_held_out_error(contents.run, ["new places", "gaps"])
    return found


def _default_grid(contents: Contents) -> int | None:
    """Gridded data keeps its grid. Stations get one on which the map can be no finer than they are dense."""
    grid = contents.grid
    if not grid.mesh or grid.cells is not None:
        return None
    most = MAP_POINTS[len(grid.axes)]
    return most if contents.run.is_survey else int(np.clip(4 * grid.shape[0] ** (1 / len(grid.axes)), most // 4, most))
