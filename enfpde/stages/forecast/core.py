"""A run's core, for programs that filter and forecast by themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike

from enfpde.data.readers.account import Account
from enfpde.errors import InputError, listed
from enfpde.forecaster import Conditions, Coordinates
from enfpde.geometry.vectors import Turning
from enfpde.inference.core import AbstractCore, AbstractNames
from enfpde.inference.covariates import Given
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Summarise
from enfpde.models.contents import Contents
from enfpde.models.paper.core import PaperCore
from enfpde.models.paper.model import PaperModel
from enfpde.stages.forecast.covariates import Covariates, known_at
from enfpde.stages.forecast.expectations import sites_in
from enfpde.stages.forecast.givens import require_drivers
from enfpde.wording import in_python


def core_of(contents: Contents) -> AbstractCore | PaperCore:
    forecaster, names, run = contents.forecaster, _Names(contents), contents.run
    if run.steady:
        raise InputError(f"{run.name} is of a steady study, which has no state to filter. Call its `forecast`.")
    if isinstance(forecaster, AbstractFilter):
        return forecaster.core(names)
    if isinstance(forecaster.model, PaperModel):
        return PaperCore(forecaster.model, contents.normaliser, contents.bounds, names)
    raise InputError(f"{run.name} is a {run.settings['model']} model. Only the anchored and paper models have a core.")


@dataclass(frozen=True, eq=False)
class _Names(AbstractNames):
    contents: Contents

    @in_python()
    def sites(self, points: pd.DataFrame | Mapping[str, Any]) -> tuple[Coordinates, Given]:
        sites = sites_in(pd.DataFrame(points), self.contents)
        covariates = Covariates(self.contents, known_at(sites, None, self.contents, Account()))
        return sites.mesh.coordinates, covariates.at(sites.mesh.coordinates, np.zeros(sites.mesh.shape))

    def conditions(self, given: Mapping[str, Any]) -> Conditions:
        about, grid = self.contents.run.dataset, self.contents.grid
        if unknown := sorted(set(given) - {*(known := about["parameters"] + about["static"])}):
            raise InputError(f"The run takes no {unknown[0]!r}. It takes {', '.join(known) or 'nothing'} as given.")
        static = np.array(self.contents.statistics.usual_static)
        for column, name in enumerate(about["static"]):
            if name in given:
                if np.shape(given[name]) != grid.shape:
                    raise InputError(f"{name} needs the training grid's shape, {grid.shape}.")
                static[:, column] = np.ravel(given[name])
        parameters = np.array([given.get(name, np.nan) for name in about["parameters"]], float)
        require_drivers(self.contents, parameters, given, "Pass it in `given`")
        return Conditions(parameters, grid.coordinates, static)

    def turning(self, coordinates: Coordinates) -> Turning | None:
        return self.contents.lift.at(coordinates)

    def forcing(self, given: Mapping[str, ArrayLike], frames: float, summarise: Summarise) -> Forcing | None:
        about, grid, normaliser = self.contents.run.dataset, self.contents.grid, self.contents.normaliser
        if not given and not (frames and normaliser.forced):
            return None
        if set(given) != set(names := about["forcing"] + about["forcing_fields"]):
            raise InputError(f"The run's `forcing` is {listed(names) or 'nothing'}, not {listed(given) or 'nothing'}.")
        for name in (
            name for name in about["forcing_fields"] if np.shape(given[name])[-len(grid.shape) :] != grid.shape
        ):
            raise InputError(f"{name} needs the training grid's shape, {grid.shape}, after any axis of time.")
        numbers = [jnp.ravel(jnp.asarray(given[name], float)) for name in about["forcing"]]
        fields = [np.reshape(given[name], (-1, len(grid.coordinates))) for name in about["forcing_fields"]]
        if len(counts := {*map(len, numbers), *map(len, fields)} - {1}) > 1:
            raise InputError(f"Each forcing needs one value, or as many as the others. They have {sorted(counts)}.")
        knots, (mean, spread) = max(counts, default=2), normaliser.forcing
        stacked = np.reshape(
            [np.broadcast_to(each, (knots, each.shape[1])) for each in fields], (-1, knots, len(grid.coordinates))
        )
        with jax.ensure_compile_time_eval():
            summaries = normaliser.summaries(summarise, grid.coordinates, np.moveaxis(stacked, 0, -1))
        columns = jnp.asarray([jnp.broadcast_to(each, knots) for each in numbers]).reshape(-1, knots).T
        return Forcing(np.linspace(0, max(frames, 1e-6), knots, dtype=np.float32), (columns - mean) / spread, summaries)
