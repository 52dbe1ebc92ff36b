"""What a user's files make of a dataset, as far as that is known before their values are read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool

from enfpde.configuration.settings import Tree
from enfpde.data.covariate_maps import CovariateMap
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.covariates import covariates_of, map_of, with_covariates_in_frames
from enfpde.data.readers.intake.gathering import gather, trajectories_in
from enfpde.data.readers.intake.seams import joined_at_seams
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.intake.space import without_flat_axes
from enfpde.data.readers.intake.splitting import Splits, cycle_of, split, withheld_points
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.store import DRIVERS, Layout
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.report.summary import Summary
from enfpde.stages.importing.layout import differing, layout_of

MAX_CYCLE_VALUES = 2**26
FEWEST_DESIGNS = 5  # since val and test take some


class ImportPlan(NamedTuple):
    layout: Layout
    splits: Splits
    withheld: Bool[np.ndarray, " points"]
    settings: Tree
    maps: list[CovariateMap]  # of the covariates that came on grids of their own, and never change
    account: Account  # which is complete once each value has been read into it

    @classmethod
    def of(cls, inputs: Sequence[formats.Input], options: ImportOptions) -> Self:
        """Open the inputs and decide the dataset's layout and splits. The frames are read only when they are copied."""
        options = options.model_copy(update={"variables": options.wanted})
        account = Account()
        gathered = gather(inputs, options, None, account)
        trajectories = trajectories_in(gathered, options, account)
        is_survey = len(trajectories) == len(trajectories[0]) == 1
        if is_survey:
            splits = _as_survey(with_covariates_in_frames(trajectories[0]), options)
        elif trajectories[0].timed:
            trajectories = list(map(with_covariates_in_frames, _long_enough(trajectories, options, account)))
            splits = split(trajectories, options.take, options.test_from)
        else:
            splits = split(_as_designs(trajectories, options), options.take, None)
        splits = _on_their_domain(splits, options, account)
        kept = [series for each in splits.series.values() for series in each]
        if options.take and not splits.method.startswith("in time"):
            account.lose("trajectories", "beyond the number to take", max(len(trajectories) - len(kept), 0))

        layout = layout_of(kept, splits.series["train"], options, account)
        if layout.own_meshes and options.withhold:
            raise InputError(f"{Option.WITHHOLD} needs points that the trajectories share, and these have a mesh each.")
        withheld = withheld_points(len(layout.grid.coordinates), options.withhold)
        splits = splits.mapped(lambda series: series.without(withheld, "withheld"), ("train", "val"))
        settings = _settings(kept[0], layout, splits, is_survey, account) | _cycles(splits, layout, options)
        account.note(f"Split {splits.method}.")
        return cls(layout, splits, withheld, settings, _fixed_maps(gathered.maps, kept[0], layout, account), account)

    @property
    def symmetry(self) -> str:
        return self.layout.grid.usual_symmetry(bool(self.layout.vectors))

    def summary(self) -> Summary:
        times = {name: [series.times for series in each] for name, each in self.splits.series.items()}
        return Summary(self.layout, self.symmetry, self.settings, times, self.withheld.sum(), self.account.record())


def _long_enough(whole: list[Series], options: ImportOptions, account: Account) -> list[Series]:
    long = [series for series in whole if len(series) - options.skip >= 2]
    if not long:
        skipped = f", of which {Option.SKIP} drops {options.skip}" if options.skip else ""
        raise InputError(f"A trajectory needs two frames or more. The longest has {max(map(len, whole))}{skipped}.")
    account.lose("frames", "in a trajectory of fewer than two", sum(map(len, whole)) - sum(map(len, long)))
    account.lose("frames", "skipped as spin-up", options.skip * len(long))
    return [series[options.skip :] for series in long]


def _as_survey(series: Series, options: ImportOptions) -> Splits:
    needing_time = {
        Option.SKIP: options.skip,
        Option.CYCLE: options.cycle,
        Option.TEST_FROM: options.test_from,
        Option.WITHHOLD: options.withhold,
        Option.FORCING: options.forcing,
        Option.PARAMETER: options.parameters,
    }
    for option, given in needing_time.items():
        if given:
            raise InputError(
                f"{series.source.label} has one time or none, so it is a survey, for which "
                f"{option} has no meaning. If an axis or a column is time, say so "
                f"with {Option.TIME} or {Option.DIMS}. A steady study needs {FEWEST_DESIGNS} designs or more."
            )
    method = "not at all: the data has one time or none, so it is a survey, and `fit` holds out points by itself"
    return Splits({"train": [series], "val": [], "test": []}, 2, method)


def _as_designs(whole: list[Series], options: ImportOptions) -> list[Series]:
    """Frames that have lost their times are no study: something that is given must tell its designs apart."""
    first = whole[0]
    differ = len({(repr(each.parameters), each.grid) for each in whole}) > 1 or differing(list(first.static), whole)
    if len(whole[: options.take]) < FEWEST_DESIGNS or not differ:
        raise InputError(
            f"{first.source.label} has no time axis. If an axis or a column is time, "
            f"say so with {Option.TIME} or {Option.DIMS}. A steady study needs {FEWEST_DESIGNS} designs or more, "
            "which differ in a number, in their shape or in an input field. "
            f"Name such a number with {Option.PARAMETER}, and an input field with {Option.COVARIATE}."
        )
    if options.skip or options.cycle or options.test_from:
        raise InputError(
            f"A steady study has no frames for {Option.SKIP}, {Option.CYCLE} or {Option.TEST_FROM}. Leave that out."
        )
    return whole


def _on_their_domain(splits: Splits, options: ImportOptions, account: Account) -> Splits:
    """Return the splits with no flat axis, and with the periodic axes marked."""
    flattened = cache(lambda grid: without_flat_axes(grid, options.geometry).checked())
    splits = splits.mapped(lambda series: replace(series, grid=flattened(series.grid)))
    first = splits.series["train"][0].grid
    grid, kept = joined_at_seams(splits.series["train"], options, account)

    def on_domain(series: Series) -> Series:
        if series.grid is first:
            return series.cropped(grid, kept)
        return replace(series, grid=replace(series.grid, geometry=grid.geometry, periodic=grid.periodic))

    grid.checked()
    return splits.mapped(on_domain)


def _has_use(name: str, layout: Layout) -> bool:
    """Return whether the unit is that of an axis, a driver or a direction. A field has its own."""
    drivers = [each for kind in DRIVERS for each in getattr(layout, kind)]
    return name in (*layout.grid.axes, *drivers) or f"{name}_sin" in (*layout.fields, *drivers)


def _units_of(series: Series) -> dict[str, str]:
    return {name: field.unit for name, field in (series.static | series.fields).items()} | dict(series.units)


def _settings(first: Series, layout: Layout, splits: Splits, is_survey: bool, account: Account) -> Tree:
    """Return what the dataset's attributes say beside its layout."""
    settings: Tree = {
        "window": splits.window,
        "signed_longitudes": first.signed_longitudes,
        "units": {name: unit for name, unit in _units_of(first).items() if unit and _has_use(name, layout)},
        "levels": {name: field.level for name, field in first.fields.items() if field.level},
    }
    if is_survey:
        settings["survey"] = True
    if first.crs and first.crs.grid_mapping:
        settings["grid_mapping"] = first.crs.grid_mapping
    if categories := {name: account.categories[name] for name in layout.covariates if name in account.categories}:
        settings["categories"] = categories
    return settings


def _cycles(splits: Splits, layout: Layout, options: ImportOptions) -> Tree:
    if not options.cycle:
        return {}
    if options.cycle[0] * len(layout.grid.coordinates) * len(layout.fields) > MAX_CYCLE_VALUES:
        raise InputError(f"A cycle may hold {MAX_CYCLE_VALUES:,} values. Shorten {Option.CYCLE}, or coarsen the data.")
    longest, *shorter = (cycle_of(splits.series["train"], layout.frame_interval, phases) for phases in options.cycle)
    return {"cycle": longest, "shorter_cycles": shorter}


def _fixed_maps(records: list[Series], first: Series, layout: Layout, account: Account) -> list[CovariateMap]:
    """Return the gridded covariates that never change, which the dataset keeps on their own grids."""
    maps = []
    for record in records:
        for name in covariates_of(record):
            if own := find(name, layout.covariates):
                maps.append(map_of(record, name, layout.clock, first.crs, _units_of(first), account).named(own))
    return [each for each in maps if each.times is None]
