"""A finished run in Python: its forecasts, pictures and sensor placements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.api.arguments import (
    Codes,
    Data,
    Place,
    Stations,
    Thresholds,
    import_options,
    input_of,
    inputs_of,
    tell_surprises,
    thresholds_of,
    times_of,
)
from enfpde.messages.options import Option, in_python
from enfpde.workspace.runs import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from enfpde.inference.core import AbstractCore
    from enfpde.models.fitted_run import FittedRun
    from enfpde.models.paper.core import PaperCore
    from enfpde.stages.forecast.output.result import Result


class Model:
    """A finished run. `fit` and `load` return one."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def path(self) -> Path:
        """The run's folder, which is all that a forecast needs."""
        return self._run.path

    @cached_property
    @in_python()
    def core(self) -> AbstractCore | PaperCore:
        """An Equinox module for `jit`, `vmap` and `grad`: the anchored model's filter, or the paper model's latents."""
        from enfpde.stages.forecast.core import core_of

        return core_of(self._fitted)

    @in_python()
    def forecast(
        self,
        observations: Data | Mapping[str, Any] | Sequence[Data] | None = None,
        times: Any = (),
        at: Data | Mapping[str, Any] | None = None,
        *,
        leads: Any = (),
        grid: int | None = None,
        forcing: Data | Mapping[str, Any] | None = None,
        std: bool = True,
        members: int | None = None,
        seed: int = 0,
        above: Thresholds | None = None,
        below: Thresholds | None = None,
        quantiles: float | Sequence[float] = (),
        derivatives: bool = False,
        state: Place | None = None,
        save_state: Place | None = None,
        rejected: Place | None = None,
        keep_all: bool = False,
        overwrite: bool = False,
        dims: Sequence[str] = (),
        select: Mapping[str, Any] | None = None,
        time: str | None = None,
        mask: str | None = None,
        missing: Codes = (),
        stations: Stations = None,
    ) -> xr.Dataset:
        """Forecast each field, with its standard deviation `NAME_std`, in the run's units.

        Args:
            observations: A table of readings or gridded data, or the path of either. A variable `NAME_std` is each
                reading's noise. With several trajectories, each is a start. For a steady study, the designs.
                A list may add grids of the covariates.
            times: Dates, or numbers and durations since the earliest reading. A number is in the dataset's time unit,
                and a duration is a `timedelta` or a text such as `"6h"` or `"3mo"`.
            at: A table of points, a mesh, or an xarray object, whose coordinates the result then has. By default the
                training grid. It may give covariates. With no `times` or `leads`, a table's column of times asks for
                one value a row.
            leads: In place of `times`: numbers and durations since the latest reading, or the `state`.
            grid: In place of `at`: a regular grid over the domain, with so many points along its longer side.
            forcing: A table or gridded data with the time and each forcing, from the first reading to the last time.
            std: Whether to give error bars. From few readings they take most of the time.
            members: How many coherent fields to draw, as `NAME_members`.
            seed: Of the members.
            above: Values by field, as in `{"t": 273}`. Each adds a probability, `t_above_273`. So does `below`.
            quantiles: Levels between 0 and 1. The level 0.05 adds `NAME_q05`.
            derivatives: Whether to add `dNAME_dAXIS` for each axis, and `dNAME_dtime`, per unit of that coordinate.
            state: A file to go on from, which `save_state` wrote. The `observations` are then optional.
            save_state: A `.npz` file from which the next forecast can go on.
            rejected: A `.csv` file for the readings that were set aside.
            keep_all: Whether to use every reading, however implausible.
            overwrite: Whether those two may replace files that enfpde did not write for them.
            dims: With `select`, `time`, `mask` and `missing`: how to read the observations, as for `import_data`.
            stations: Their names and positions, if the observations or `at` only name them.

        Returns:
            Variables of shape (time, *space). Several starts add `trajectory` before those, and members `member`.
            A survey has no `time`, and rows with times have the one dimension `row`.

        Example:
            >>> forecast = model.forecast(readings, leads=[0, 2], grid=8, above={"u": 0.5})
            >>> list(forecast), forecast.u.dims
            (['u', 'u_std', 'u_above_0.5'], ('time', 'x', 'y'))
        """
        return self._forecast(locals())[0]

    @in_python()
    def plot(self, *arguments: Any, **keywords: Any) -> Figure:
        """Draw a forecast, as `enfpde forecast --plot` does. It takes all that `forecast` takes.

        Returns:
            A Matplotlib figure: maps of each field, its standard deviation and any chances at up to five times, with
            the sensors on top. Below them is a time series at each of the first sites of `at`.

        Example:
            >>> figure = model.plot(readings, leads=[0, 1, 2], at={"x": [0.3], "y": [0.5]})
            >>> figure.savefig("forecast.png")
        """
        from enfpde.stages.forecast.output.picture import picture

        given = signature(self.forecast).bind(*arguments, **keywords)
        given.apply_defaults()
        return picture(self._forecast(given.arguments)[1])

    @in_python({Option.FROM: "existing"})
    def place(
        self,
        count: int,
        *,
        existing: Data | Mapping[str, Any] | None = None,
        among: Data | Mapping[str, Any] | None = None,
        at: Data | Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Choose where sensors should stand, so that the error of the field as it is now is least.

        Args:
            count: How many new sensors.
            existing: The sites of those that stand already, in any form that `forecast` takes as `at`.
            among: The sites to choose from. By default the training points, or for stations the whole map.
            at: The sites whose error counts, with the same default.

        Returns:
            A row for each sensor, best first: its coordinates, any names that `among` has, and for each field
            `NAME_expected_rms`, the RMS error at the targets with it and those before.

        Example:
            >>> list(model.place(3))
            ['x', 'y', 'u_expected_rms']
        """
        from enfpde.stages.place import place

        return place(self._fitted, count, input_of(existing), input_of(among), input_of(at)).table

    @in_python({Option.FROM: "existing"})
    def plot_sensors(self, sites: Data | Mapping[str, Any], existing: Data | Mapping[str, Any] | None = None) -> Figure:
        """Draw the error that some sensors would leave, as `enfpde place --plot` does.

        Args:
            sites: Of the new sensors, which are numbered, as `place` returns them.
            existing: Of those that stand already.

        Example:
            >>> model.plot_sensors(model.place(3)).savefig("sensors.png")
        """
        from enfpde.stages.place import sensor_map, standing_in

        return sensor_map(self._fitted, *(standing_in(input_of(each), self._fitted) for each in (sites, existing)))

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def _forecast(self, given: Mapping[str, Any]) -> tuple[xr.Dataset, Result]:
        """Run the stage on the arguments of `forecast`."""
        from enfpde.stages.forecast import Request, forecast

        request = Request(
            observations=inputs_of(given["observations"]),
            forcing=inputs_of(given["forcing"]),
            **{name: input_of(given[name]) for name in ("at", "state", "save_state", "rejected")},
            **{name: given[name] for name in ("grid", "members", "seed", "derivatives", "keep_all", "overwrite")},
            times=times_of(given["times"]),
            leads=times_of(given["leads"]),
            options=import_options(
                **{name: given[name] for name in ("dims", "select", "missing", "time", "mask", "stations")}
            ),
            error_bars=given["std"],
            quantiles=np.atleast_1d(given["quantiles"]).tolist(),
            chances={side: thresholds_of(given[side]) for side in ("above", "below")},
        )
        return forecast(self._fitted, request, lambda prediction: tell_surprises(prediction.account.record()))

    @cached_property
    @in_python()
    def _fitted(self) -> FittedRun:
        from enfpde.models.fitted_run import FittedRun

        return FittedRun(self._run)
