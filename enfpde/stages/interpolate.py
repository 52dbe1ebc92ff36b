"""From readings to a map, in one command."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from enfpde.data.readers.formats import Input
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import MAP_POINTS, FittedRun
from enfpde.stages.forecast import AbstractPrediction, Request, forecast
from enfpde.stages.forecast.output.files import FORMATS
from enfpde.stages.one_command import Job, tell_held_out_error


def interpolate(
    job: Job, at: Input | None, grid: int | None, times: Sequence[Any], tell: Callable[[AbstractPrediction], None]
) -> xr.Dataset:
    """Map each field at the `times`, or else at the time of each row of `at`, or else in every frame."""
    if at is not None and grid is not None:
        raise InputError(f"Give either {Option.AT} or {Option.GRID}.")
    job.require_writable(FORMATS, [at])
    fitted = job.fitted()
    request = Request(
        observations=job.sources,
        times=times,
        at=at,
        grid=_default_grid(fitted) if at is None and grid is None else grid,
        forcing=job.sources if fitted.normaliser.forced else (),
        options=job.reading_options,
        overwrite=job.overwrite,
        every_frame=True,
    )
    found = forecast(fitted, request, tell, job.out, job.picture)[0]
    tell_held_out_error(fitted.run, ["new places", "gaps"])
    return found


def _default_grid(fitted: FittedRun) -> int | None:
    """Gridded data keeps its grid. Stations get one on which the map can be no finer than they are dense."""
    grid = fitted.grid
    if not grid.mesh or grid.cells is not None:
        return None
    most = MAP_POINTS[len(grid.axes)]
    return most if fitted.run.is_survey else int(np.clip(4 * grid.shape[0] ** (1 / len(grid.axes)), most // 4, most))
