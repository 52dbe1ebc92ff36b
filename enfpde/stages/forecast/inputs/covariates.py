"""Where a forecast finds its covariates: in the table of targets, in the input's files, and in the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.clock import Clock
from enfpde.data.covariate_maps import CovariateMap
from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.covariates import map_of
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.places import find_places
from enfpde.inference.covariates import Given
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.targets import Targets
from enfpde.stages.forecast.inputs.timeline import Timeline

Times = Float[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False)
class CovariateRows:
    """The covariates that a table gives, which hold at its own places alone."""

    coordinates: Coordinates
    values: pd.DataFrame  # with a column for those that it has
    times: Times | None = None

    cell_size: ClassVar = 0.0

    def sample(self, name: str, at: Coordinates, times: Times, changes_in_time: bool) -> Times:
        """Return a covariate at some places and times, with NaN wherever the table has no such row."""
        if name not in self.values or not len(self.values) or not len(at):
            return np.full(len(at), np.nan)
        values = self.values[name].to_numpy(float)
        is_timed = changes_in_time and self.times is not None
        own = np.column_stack([self.coordinates, np.round(self.times, 3)]) if is_timed else self.coordinates  # type: ignore[arg-type]
        asked = np.column_stack([at, np.round(times, 3)]) if is_timed else at
        # Rows may share a place and still differ, so those that are asked about in their order keep their own values.
        in_order = len(asked) % len(own) == 0 and np.all(asked.reshape(-1, *own.shape) == own)
        found = np.resize(values, len(asked)) if in_order else np.full(len(asked), np.nan)
        given = np.isfinite(values)
        if (lacking := np.isnan(found)).any():
            found[lacking] = np.append(values[given], np.nan)[find_places(asked[lacking], own[given])]
        return found


@dataclass(frozen=True, eq=False)
class Covariates:
    """All the sources of covariates, of which the first that has a value counts. Times are on the readings' clock."""

    fitted: FittedRun
    own: Sequence[CovariateRows | CovariateMap] = ()  # that came with the very places that are asked about
    others: Sequence[CovariateRows | CovariateMap] = ()  # which follow them with the run's, the finest first

    @property
    def names(self) -> list[str]:
        return self.fitted.run.dataset["covariates"]

    def at(self, at: Coordinates, times: Times) -> Given:
        """Return each covariate at places that each have a time, with NaN where no source has it."""
        values = np.full((len(at), len(self.names)), np.nan)
        for name, column in zip(self.names, values.T, strict=True):
            sources = [*self.own, *sorted([*self.others, *self.fitted.covariate_maps], key=attrgetter("cell_size"))]
            if changes_in_time(name, self.fitted):  # then a value with no time is the last resort
                sources.sort(key=lambda source: source.times is None)
            for source in sources:
                if not (lacking := np.isnan(column)).any():
                    break
                if isinstance(source, CovariateRows):
                    column[lacking] = source.sample(name, at, times, changes_in_time(name, self.fitted))[lacking]
                elif source.name == name:
                    column[lacking] = source.sample(list(self.fitted.grid.axes), at[lacking], times[lacking])
        return values


def changes_in_time(name: str, fitted: FittedRun) -> bool:
    """Return whether a covariate may differ from one time to the next."""
    return all(each.name != name for each in fitted.covariate_maps)


def maps_in(records: Sequence[Series], clock: Clock | None, fitted: FittedRun, account: Account) -> list[CovariateMap]:
    """Return the run's covariates among the variables of some gridded data."""
    maps = []
    for record in records:
        for name in fitted.run.dataset["covariates"]:
            if own := find(name, record.fields | record.static):
                lasts = not changes_in_time(name, fitted)
                maps.append(map_of(record, own, clock, fitted.run.crs, fitted.run.units, account, lasts).named(name))
    return maps


def note_unfamiliar_covariates(given: Given, what: str, fitted: FittedRun, account: Account) -> None:
    """Note at how many of `what`, such as "targets", a covariate is missing or unlike those of the training data."""
    if not isinstance(fitted.forecaster, GaussianFilter):
        return
    about = fitted.run.dataset
    unfamiliar = fitted.forecaster.process.effects.unfamiliar(given).sum(axis=0)
    for name, missing, odd in zip(about["covariates"], np.isnan(given).sum(axis=0), unfamiliar, strict=True):
        of_all = f"of {len(given):,} {what}"
        if missing:
            account.note(f"{name} is missing at {missing:,} {of_all}. It is estimated there, with wider error bars.")
        if odd and name in about["categories"]:
            account.note(
                f"{name} is a category that training never saw at {odd:,} {of_all}. "
                "They get the mean of the others, with wider error bars."
            )
        elif odd:
            account.note(f"{name} is far outside its training range at {odd:,} {of_all}, so the error bars are wider.")


def covariates_at_targets(covariates: Covariates, at: Coordinates, timeline: Timeline) -> Given:
    """Return the covariates at every row, or at every place and, if any of them changes, at every time."""
    times = timeline.on_clock(timeline.wanted)
    if timeline.rows is not None:
        return covariates.at(at, times[timeline.rows])
    if not any(changes_in_time(name, covariates.fitted) for name in covariates.names):
        times = times[:1]
    return covariates.at(np.tile(at, (len(times), 1)), np.repeat(times, len(at)))


def covariates_of_targets(
    targets: Targets | None, clock: Clock | None, fitted: FittedRun, account: Account
) -> list[CovariateRows | CovariateMap]:
    """Return what the file of some sites says of the covariates."""
    if targets is None or targets.covariates is None:
        return []
    times = None if targets.times is None or clock is None else clock.converted(targets.times, targets.clock or clock)
    return [
        CovariateRows(targets.mesh.coordinates, targets.covariates, times),
        *maps_in(targets.records, clock, fitted, account),
    ]
