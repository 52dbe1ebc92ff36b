"""A run's core, for programs that filter and forecast by themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike

from enfpde.data.observations import Conditions
from enfpde.data.readers.account import Account
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.vectors import VectorBasis
from enfpde.inference.core import AbstractCore, AbstractNames
from enfpde.inference.covariates import Given
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Summarise
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import in_python
from enfpde.models.fitted_run import FittedRun
from enfpde.models.paper.core import PaperCore
from enfpde.models.paper.model import PaperModel
from enfpde.stages.forecast.inputs.covariates import Covariates, covariates_of_targets
from enfpde.stages.forecast.inputs.setup import require_drivers
from enfpde.stages.forecast.inputs.targets import read_targets


def core_of(fitted: FittedRun) -> AbstractCore | PaperCore:
    """Return the run's filter, or the paper model's latents, as an Equinox module."""
    forecaster = fitted.forecaster
    names = _Names(fitted)
    run = fitted.run
    if run.steady:
        raise InputError(f"{run.name} is of a steady study, which has no state to filter. Call its `forecast`.")
    if isinstance(forecaster, AbstractFilter):
        return forecaster.core(names)
    if isinstance(forecaster.model, PaperModel):
        return PaperCore(forecaster.model, fitted.normaliser, fitted.bounds, names)
    raise InputError(f"{run.name} is a {run.settings['model']} model. Only the anchored and paper models have a core.")


@dataclass(frozen=True, eq=False)
class _Names(AbstractNames):
    """Translates what a user gives a core by name into the arrays that the core computes with."""

    fitted: FittedRun

    @in_python()
    def sites(self, points: pd.DataFrame | Mapping[str, Any]) -> tuple[Coordinates, Given]:
        sites = read_targets(pd.DataFrame(points), self.fitted)
        covariates = Covariates(self.fitted, covariates_of_targets(sites, None, self.fitted, Account()))
        return sites.mesh.coordinates, covariates.at(sites.mesh.coordinates, np.zeros(sites.mesh.shape))

    def conditions(self, given: Mapping[str, Any]) -> Conditions:
        about = self.fitted.run.dataset
        grid = self.fitted.grid
        known = about["parameters"] + about["static"]
        if unknown := sorted(set(given) - set(known)):
            raise InputError(f"The run takes no {unknown[0]!r}. It takes {', '.join(known) or 'nothing'} as given.")
        static = np.array(self.fitted.statistics.usual_static)
        for column, name in enumerate(about["static"]):
            if name in given:
                if np.shape(given[name]) != grid.shape:
                    raise InputError(f"{name} needs the training grid's shape, {grid.shape}.")
                static[:, column] = np.ravel(given[name])
        values = [given.get(name, np.nan) for name in about["parameters"]]
        is_traced = [isinstance(value, jax.core.Tracer) for value in values]
        # A traced parameter has no value to check yet, so it counts as the usual one.
        usual = self.fitted.statistics.parameters.mean
        checked = np.array([usual[index] if is_traced[index] else value for index, value in enumerate(values)], float)
        require_drivers(self.fitted, checked, given, "Pass it in `given`")
        parameters: Any = jnp.array(values, float) if any(is_traced) else checked
        return Conditions(parameters, grid.coordinates, static)

    def turning(self, coordinates: Coordinates) -> VectorBasis | None:
        return self.fitted.lift.at(coordinates)

    def forcing(self, given: Mapping[str, ArrayLike], frames: float, summarise: Summarise) -> Forcing | None:
        about = self.fitted.run.dataset
        grid = self.fitted.grid
        normaliser = self.fitted.normaliser
        if not given and not (frames and normaliser.forced):
            return None
        names = about["forcing"] + about["forcing_fields"]
        if set(given) != set(names):
            raise InputError(f"The run's `forcing` is {listed(names) or 'nothing'}, not {listed(given) or 'nothing'}.")
        for name in about["forcing_fields"]:
            if np.shape(given[name])[-len(grid.shape) :] != grid.shape:
                raise InputError(f"{name} needs the training grid's shape, {grid.shape}, after any axis of time.")
        points = len(grid.coordinates)
        numbers = [jnp.ravel(jnp.asarray(given[name], float)) for name in about["forcing"]]
        fields = [np.reshape(given[name], (-1, points)) for name in about["forcing_fields"]]
        counts = {*map(len, numbers), *map(len, fields)} - {1}
        if len(counts) > 1:
            raise InputError(f"Each forcing needs one value, or as many as the others. They have {sorted(counts)}.")

        knots = max(counts, default=2)  # the times that have a value, which are spread evenly over the step
        stacked = np.reshape([np.broadcast_to(values, (knots, points)) for values in fields], (-1, knots, points))
        with jax.ensure_compile_time_eval():
            summaries = normaliser.summaries(summarise, grid.coordinates, np.moveaxis(stacked, 0, -1))
        columns = jnp.asarray([jnp.broadcast_to(values, knots) for values in numbers]).reshape(-1, knots).T
        mean, spread = normaliser.forcing
        return Forcing(np.linspace(0, max(frames, 1e-6), knots, dtype=np.float32), (columns - mean) / spread, summaries)
