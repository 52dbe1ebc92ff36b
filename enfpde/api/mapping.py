"""From data to a map, or to filled data, in one call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from enfpde.api.arguments import Data, Place, input_of, read_as, tell_surprises, times_of
from enfpde.api.model import Model
from enfpde.api.pipeline import name_of
from enfpde.messages.options import in_python
from enfpde.workspace.shelves import Workspace

if TYPE_CHECKING:
    from enfpde.stages.one_command import Job


@in_python()
def interpolate(
    data: Data | Sequence[Data],
    out: Place | None = None,
    *,
    at: Data | Mapping[str, Any] | None = None,
    grid: int | None = None,
    times: Any = (),
    plot: Place | None = None,
    run: Place | Model | None = None,
    name: str | None = None,
    overwrite: bool = False,
    workdir: Place = ".",
    **reading: Any,
) -> xr.Dataset:
    """Map readings, with error bars. It imports and fits all of the `data`, unless an earlier call has done so.

    Args:
        data: A survey, a record of stations or moving sensors, or gridded data, as for `import_data`.
        out: A `.csv`, `.parquet`, `.nc`, `.zarr`, `.tif` or `.vtu` file to write as well.
        at: Where the values are wanted, as for `Model.forecast`. By default a regular grid over the readings.
        grid: In place of `at`: how many points that grid has along its longer side.
        times: Those to map. By default the time of each row of `at`, or else every frame of the readings.
        plot: A picture to draw. By default a `.png` beside `out`.
        run: One to use, in place of a new fit.
        name: Of the dataset and the run. By default it follows from the data.
        overwrite: Whether to replace files that enfpde did not write, and a dataset and run of that `name`.
        workdir: The folder that holds `data` and `runs`.
        reading: The keywords of `import_data` that say how to read the data, such as `variables` and `covariates`.

    Returns:
        Each field and its standard deviation `NAME_std`, as `Model.forecast` returns them.

    Example:
        >>> survey = readings.drop(columns="time")
        >>> enfpde.interpolate(survey, grid=16, name="survey").u.dims
        ('x', 'y')
    """
    from enfpde.stages import interpolate as stage

    job = _job(data, reading, out, plot, run, name, overwrite, workdir)
    return stage.interpolate(
        job, input_of(at), grid, times_of(times), lambda made: tell_surprises(made.account.record())
    )


@in_python()
def fill(
    data: Data | Sequence[Data],
    out: Place | None = None,
    *,
    plot: Place | None = None,
    run: Place | Model | None = None,
    name: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    workdir: Place = ".",
    **reading: Any,
) -> pd.DataFrame | xr.Dataset:
    """Fill the gaps of a table or of gridded data. It imports and fits all of it, unless an earlier call has done so.

    Args:
        data: As for `import_data`.
        out: A file to write as well: `.csv` for a table, and `.nc` or `.zarr` for gridded data.
        plot: A picture to draw. By default a `.png` beside `out`.
        run: One to use, in place of a new fit.
        name: Of the dataset and the run. By default it follows from the data.
        workers: Processes that fill a tile each. By default two, which take about a gigabyte each.
        scheduler: The address of a Dask cluster to fill the tiles on instead.
        overwrite: Whether to replace files that enfpde did not write, and a dataset and run of that `name`.
        workdir: The folder that holds `data` and `runs`.
        reading: The keywords of `import_data` that say how to read the data, such as `variables` and `covariates`.

    Returns:
        The data in its own layout, with `NAME_std` and the flag `NAME_filled` beside each field. With `out`, gridded
        data is read lazily from that file.

    Example:
        >>> gappy = survey.assign(u=survey.u.mask(survey.index == 5))
        >>> int(enfpde.fill(gappy, run="survey").u_filled.sum())
        1
    """
    from enfpde.stages import fill as stage

    job = _job(data, reading, out, plot, run, name, overwrite, workdir)
    return stage.fill(job, stage.WorkerPlan(workers, scheduler))


def _job(
    data: Data | Sequence[Data],
    reading: dict[str, Any],
    out: Place | None,
    plot: Place | None,
    run: Place | Model | None,
    name: str | None,
    overwrite: bool,
    workdir: Place,
) -> "Job":
    from enfpde.stages.one_command import Job

    inputs, options = read_as(data, **reading)
    return Job(inputs, options, Workspace(Path(workdir)), input_of(out), input_of(plot), name_of(run), name, overwrite)
