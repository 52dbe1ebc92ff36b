"""A run's core, for programs that filter and forecast by themselves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from enfpde.errors import InputError
from enfpde.forecaster import Conditions, Coordinates
from enfpde.inference.core import AbstractNames, Core
from enfpde.inference.filtering import CoreForecaster
from enfpde.models.contents import Contents
from enfpde.models.paper.core import PaperCore
from enfpde.models.paper.model import PaperModel
from enfpde.stages.forecast.readings import require_drivers, sites_in


def core_of(contents: Contents) -> Core | PaperCore:
    forecaster, names, run = contents.forecaster, _Names(contents), contents.run
    if isinstance(forecaster, CoreForecaster):
        return replace(forecaster.core, names=names)
    if isinstance(forecaster.model, PaperModel):
        return PaperCore(forecaster.model, contents.normaliser, contents.bounds, names)
    raise InputError(f"{run.name} is a {run.settings['model']} model. Only the anchored and paper models have a core.")


@dataclass(frozen=True, eq=False)
class _Names(AbstractNames):
    contents: Contents

    def coordinates(self, points: pd.DataFrame | Mapping[str, Any]) -> Coordinates:
        return sites_in(pd.DataFrame(points), self.contents)[0].to_numpy()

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
