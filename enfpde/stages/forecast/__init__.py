"""Forecast from a user's observations, with nothing but a run's folder.

A forecast goes down once. `request` has what the user asks for, `inputs` reads their files, `run` filters the readings
and forecasts, and `output` labels and writes the result. `state` carries readings from one forecast to the next.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import xarray as xr

from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.covariates import covariates_at_targets, note_unfamiliar_covariates
from enfpde.stages.forecast.inputs.expectations import describe_domain
from enfpde.stages.forecast.inputs.starts import Inputs
from enfpde.stages.forecast.inputs.steady import Designs
from enfpde.stages.forecast.inputs.targets import Targets, read_targets
from enfpde.stages.forecast.output.files import (
    FORMATS,
    PICTURES,
    forecast_file,
    require_names,
    require_writable,
    write_forecast,
    write_table,
)
from enfpde.stages.forecast.output.result import Result
from enfpde.stages.forecast.request import Request
from enfpde.stages.forecast.run.prediction import AbstractPrediction, Prediction, SteadyPrediction
from enfpde.stages.forecast.run.rows import RowPrediction
from enfpde.stages.forecast.state import require_replaceable
from enfpde.workspace.locks import locked


def forecast(
    fitted: FittedRun,
    request: Request,
    tell: Callable[[AbstractPrediction], None],
    out: Path | None = None,
    plot: Path | None = None,
) -> tuple[xr.Dataset, Result]:
    """Make the forecast that is requested, and write its files. They appear only if all went well, the state last.

    Args:
        fitted: The run to forecast with.
        request: What the user asks for.
        tell: Is called once quality control has run, so that it can report on the readings before the long work.
        out: A file for the forecast.
        plot: A file for its picture.
    """
    request.check(fitted)
    with ExitStack() as locks:
        for path in _writable_outputs(fitted, request, out, plot):
            locks.enter_context(locked(path))
        result = _read_and_filter(fitted, request)
        tell(result.prediction)
        dataset = result.dataset()
        _write(result, dataset, out, plot)
    return dataset, result


def _writable_outputs(fitted: FittedRun, request: Request, out: Path | None, plot: Path | None) -> list[Path]:
    """Return the files that the forecast will write, or refuse one that it may not."""
    paths = []
    for path, suffixes in ((out, FORMATS), (plot, PICTURES), (request.rejected, (".csv",))):
        if path:
            require_writable(path, suffixes, request.files, request.overwrite)
            paths.append(path)
    if out:
        require_names(out, fitted.run.dataset["fields"])
    if out and request.rejected and out.resolve() == request.rejected.resolve():
        raise InputError(f"{out} cannot hold both the forecast and the rejected readings. Choose another name.")
    if request.save_state:
        require_writable(request.save_state, (".npz",), request.files, overwrite=True)
        require_replaceable(request.save_state, request.state, fitted, request.overwrite)
        paths.append(request.save_state)
    return paths


def _read_and_filter(fitted: FittedRun, request: Request) -> Result:
    """Read the inputs and take them in. The result forecasts only when it is asked for values."""
    targets = _read_targets(fitted, request)
    if fitted.run.steady:
        designs = Designs.read(request.observations, fitted, request.options, targets.mesh if targets else None)
        return Result(SteadyPrediction(fitted, request, designs), targets)

    inputs = Inputs.read(fitted, request, targets)
    kind = Prediction if inputs.starts[0].timeline.rows is None else RowPrediction
    result = Result(kind.analyse(fitted, request, inputs), targets)
    for start in inputs.starts:
        if start.covariates is not None:
            given = covariates_at_targets(start.covariates, result.grid.coordinates, start.timeline)
            note_unfamiliar_covariates(given, "targets", fitted, inputs.account)
    return result


def _read_targets(fitted: FittedRun, request: Request) -> Targets | None:
    if request.at is None:
        return None
    needs_times = not (len(request.times) or len(request.leads) or fitted.run.steady or fitted.run.is_survey)
    targets = read_targets(request.at, fitted, needs_times, request.options.stations)
    if outside := np.sum(~fitted.grid.contains(targets.mesh.coordinates)):
        notice(f"{outside} points lie outside the run's domain, {describe_domain(fitted)}.", style="yellow")
    return targets


def _write(result: Result, dataset: xr.Dataset, out: Path | None, plot: Path | None) -> None:
    prediction = result.prediction
    request = prediction.request
    with ExitStack() as drafts:
        if out:
            require_names(out, [*dataset.coords, *dataset.data_vars])
            draft = drafts.enter_context(forecast_file(out))
            write_forecast(dataset, draft, out.suffix.lower(), result.grid, result.crs, prediction.fitted.lift.vectors)
        if plot:
            from enfpde.stages.forecast.output.picture import save_picture  # Matplotlib loads slowly

            save_picture(result, drafts.enter_context(forecast_file(plot)))
        if isinstance(prediction, Prediction) and request.rejected:
            write_table(prediction.rejected, drafts.enter_context(forecast_file(request.rejected)))
    if isinstance(prediction, Prediction) and request.save_state:
        prediction.state.write(request.save_state, prediction.fitted)
