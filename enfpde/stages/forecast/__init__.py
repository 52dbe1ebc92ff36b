"""Forecast from a user's observations, with nothing but a run's folder."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import xarray as xr

from enfpde.console import notice
from enfpde.errors import InputError
from enfpde.models.contents import Contents
from enfpde.stages.forecast.covariates import at_targets, count_doubtful
from enfpde.stages.forecast.designs import Designs
from enfpde.stages.forecast.expectations import domain_of, sites_in
from enfpde.stages.forecast.outputs import (
    FORMATS,
    PICTURES,
    forecast_file,
    require_names,
    require_writable,
    write_forecast,
    write_table,
)
from enfpde.stages.forecast.prediction import AbstractPrediction, Prediction, SteadyPrediction
from enfpde.stages.forecast.readings import Readings
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.result import Result
from enfpde.stages.forecast.rows import RowPrediction
from enfpde.stages.forecast.state import require_replaceable
from enfpde.workspace.locks import locked


def forecast(
    contents: Contents,
    request: Request,
    tell: Callable[[AbstractPrediction], None],
    out: Path | None = None,
    plot: Path | None = None,
) -> tuple[xr.Dataset, Result]:
    """`tell` gets the prediction once its readings are judged. Files appear only if all went well, the state last."""
    request.check(contents)
    with ExitStack() as stack:
        for path in _outputs(contents, request, out, plot):
            stack.enter_context(locked(path))
        tell((result := _result(contents, request)).prediction)
        dataset, prediction = result.dataset(), result.prediction
        with ExitStack() as drafts:
            if out:
                require_names(out, [*dataset.coords, *dataset.data_vars])
                draft = drafts.enter_context(forecast_file(out))
                write_forecast(dataset, draft, out.suffix.lower(), result.grid, result.crs, contents.lift.vectors)
            if plot:
                from enfpde.stages.forecast.picture import save_picture  # Matplotlib loads slowly

                save_picture(result, drafts.enter_context(forecast_file(plot)))
            if isinstance(prediction, Prediction) and request.rejected:
                write_table(prediction.rejected, drafts.enter_context(forecast_file(request.rejected)))
        if isinstance(prediction, Prediction) and request.save_state:
            prediction.state.write(request.save_state, contents)
    return dataset, result


def _outputs(contents: Contents, request: Request, out: Path | None, plot: Path | None) -> list[Path]:
    """Any that may not be written is refused."""
    kinds = [
        (path, suffixes) for path, suffixes in ((out, FORMATS), (plot, PICTURES), (request.rejected, (".csv",))) if path
    ]
    for path, suffixes in kinds:
        require_writable(path, suffixes, request.files, request.overwrite)
    if out:
        require_names(out, contents.run.dataset["fields"])
    if out and request.rejected and out.resolve() == request.rejected.resolve():
        raise InputError(f"{out} cannot hold both the forecast and the rejected readings. Choose another name.")
    if request.save_state:
        require_writable(request.save_state, (".npz",), request.files, True)
        require_replaceable(request.save_state, request.state, contents, request.overwrite)
    return [*(path for path, _ in kinds), *filter(None, [request.save_state])]


def _result(contents: Contents, request: Request) -> Result:
    is_untimed = not (len(request.times) or len(request.leads) or contents.run.steady or contents.run.is_survey)
    sites = None if request.at is None else sites_in(request.at, contents, is_untimed, request.options.stations)
    asked = sites.mesh if sites else None
    if asked and (outside := np.sum(~contents.grid.contains(asked.coordinates))):
        notice(f"{outside} points lie outside the run's domain, {domain_of(contents)}.", style="yellow")
    if contents.run.steady:
        designs = Designs.of(request.observations, contents, request.options, asked)
        return Result(SteadyPrediction(contents, request, designs), sites)
    readings = Readings.of(contents, request, sites)
    kind = Prediction if readings.starts[0].timeline.rows is None else RowPrediction
    result = Result(kind.of(contents, request, readings), sites)
    for start in readings.starts:
        if start.covariates is not None:
            given = at_targets(start.covariates, result.grid.coordinates, start.timeline)
            count_doubtful(given, "targets", contents, readings.account)
    return result
