"""The Python interface. It does what the commands do, in the same folders, and resumes as they do.

The stages are imported as they are needed: JAX and the solvers are slow to load.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.console import notice
from enfpde.data.readers.options import ImportOptions
from enfpde.recipes import DEFAULT_PRESET, load_recipe, stage_overrides
from enfpde.wording import in_python
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from enfpde.inference.core import Core
    from enfpde.models.contents import Contents
    from enfpde.models.paper.core import PaperCore
    from enfpde.problem import AbstractProblem
    from enfpde.stages.forecast.result import Result

Place = str | PathLike[str]
Codes: TypeAlias = float | str | Sequence[float | str]
Thresholds: TypeAlias = Mapping[str, float | Sequence[float]]
Data: TypeAlias = Place | xr.Dataset | xr.DataArray | pd.DataFrame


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
    def core(self) -> Core | PaperCore:
        """An Equinox module for `jit`, `vmap` and `grad`: the anchored model's filter, or the paper model's latents."""
        from enfpde.stages.forecast.core import core_of

        return core_of(self._contents)

    @in_python()
    def forecast(
        self,
        observations: Data | Mapping[str, Any] | None = None,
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
    ) -> xr.Dataset:
        """Forecast each field, with its standard deviation `NAME_std`, in the run's units.

        Args:
            observations: A table of readings or gridded data, or the path of either. A variable `NAME_std` is each
                reading's noise. With several trajectories, each is a start. For a steady study, the designs.
            times: Dates, or numbers and durations since the earliest reading. A number is in the dataset's time unit,
                and a duration is a `timedelta` or a text such as `"6h"` or `"3mo"`.
            at: A table of points, a mesh, or an xarray object, whose coordinates the result then has. By default the
                training grid.
            leads: In place of `times`: numbers and durations since the latest reading, or the `state`.
            grid: In place of `at`: a regular grid over the domain, with so many points along its longer side.
            forcing: A table or gridded data with the time and each forcing, from the first reading to the last time.
            std: Whether to give error bars. From few readings they take most of the time.
            members: How many coherent fields to draw, as `NAME_members`.
            seed: Of the members.
            above: Values by field, as in `{"t": 273}`. Each adds a probability, `t_above_273`. So does `below`.
            derivatives: Whether to add `dNAME_dAXIS` for each axis, and `dNAME_dtime`, per unit of that coordinate.
            state: A file to go on from, which `save_state` wrote. The `observations` are then optional.
            save_state: A `.npz` file for the belief at the last reading.
            rejected: A `.csv` file for the readings that were set aside.
            keep_all: Whether to use every reading, however implausible.
            overwrite: Whether those two may replace files that enfpde did not write for them.
            dims: With `select`, `time`, `mask` and `missing`: how to read the observations, as for `import_data`.

        Returns:
            Variables of shape (time, *space). Several starts add `trajectory` before those, and members `member`.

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
        from enfpde.stages.forecast.picture import picture

        given = signature(self.forecast).bind(*arguments, **keywords)
        given.apply_defaults()
        return picture(self._forecast(given.arguments)[1])

    @in_python(**{"from": "existing"})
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
            among: The sites to choose from. By default the training points.
            at: The sites whose error counts. By default the training points.

        Returns:
            A row for each sensor, best first: its coordinates, any names that `among` has, and for each field
            `NAME_expected_rms`, the RMS error at the targets with it and those before.

        Example:
            >>> list(model.place(3))
            ['x', 'y', 'u_expected_rms']
        """
        from enfpde.stages.place import place

        return place(self._contents, count, _input(existing), _input(among), _input(at)).table

    @in_python(**{"from": "existing"})
    def plot_sensors(self, sites: Data | Mapping[str, Any], existing: Data | Mapping[str, Any] | None = None) -> Figure:
        """Draw the error that some sensors would leave, as `enfpde place --plot` does.

        Args:
            sites: Of the new sensors, which are numbered, as `place` returns them.
            existing: Of those that stand already.

        Example:
            >>> model.plot_sensors(model.place(3)).savefig("sensors.png")
        """
        from enfpde.stages.place import sensor_map, standing_in

        return sensor_map(self._contents, *(standing_in(_input(each), self._contents) for each in (sites, existing)))

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def _forecast(self, given: Mapping[str, Any]) -> tuple[xr.Dataset, Result]:
        """From the arguments of `forecast`."""
        from enfpde.stages.forecast import Request, forecast

        inputs = ("observations", "at", "forcing", "state", "save_state", "rejected")
        request = Request(
            **{name: _input(given[name]) for name in inputs},
            **{name: given[name] for name in ("grid", "members", "seed", "derivatives", "keep_all", "overwrite")},
            times=_times(given["times"]),
            leads=_times(given["leads"]),
            options=_options(**{name: given[name] for name in ("dims", "select", "missing", "time", "mask")}),
            error_bars=given["std"],
            chances={side: _thresholds(given[side]) for side in ("above", "below")},
        )
        return forecast(self._contents, request, lambda prediction: _tell(prediction.account.record()))

    @cached_property
    @in_python()
    def _contents(self) -> Contents:
        from enfpde.models.contents import Contents

        return Contents(self._run)


@in_python()
def generate(
    problem: Place | type[AbstractProblem],
    *,
    preset: str = DEFAULT_PRESET,
    name: str | None = None,
    seed: int | None = None,
    solver: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    workdir: Place = ".",
) -> xr.DataTree:
    """Solve a PDE from random starts, into `data/NAME.zarr`. It goes on from whatever is solved already.

    Args:
        problem: A shipped problem's name, a `Problem` class, or the path of a .py file or a recipe.
        preset: The sizes: `smoke`, `quick`, `timed`, `best` or `paper`.
        name: Of the dataset. By default the problem's, with any preset but `quick`.
        seed: Of the starts.
        solver: `reference`, or `jax` where the problem has one.
        workers: Processes to solve in. By default one for each core.
        scheduler: The address of a Dask cluster to solve on instead.
        settings: Changes to the recipe by dotted keys, as in `{"generate.train": 64}`.
        overwrite: Whether to replace a dataset of that name that has other settings.
        workdir: The folder that holds `data` and `runs`.

    Returns:
        The splits `train`, `val` and `test`, read lazily. Each field is (trajectory, time, *space).

    Example:
        >>> sizes = {"generate.train": 2, "generate.val": 1, "generate.test": 1}
        >>> enfpde.generate("heat-plane", solver="jax", settings=sizes)["train"].sizes["trajectory"]
        2
    """
    from enfpde.stages import generate as stage
    from enfpde.stages.generate.plan import plan_class, plan_generate

    changes = stage_overrides("generate", settings, seed=seed, solver=solver)
    if isinstance(problem, str | PathLike):
        plan = plan_generate(load_recipe(str(problem), preset, changes))
    else:
        plan = plan_class(problem, preset, changes)
    return _opened(stage.generate(plan, Workspace(Path(workdir)), name, workers, overwrite, scheduler).path)


@in_python()
def import_data(
    data: Data | Sequence[Data],
    name: str,
    *,
    variables: str | Sequence[str] = (),
    dims: Sequence[str] = (),
    geometry: str | None = None,
    cycle: int | None = None,
    skip: int = 0,
    select: Mapping[str, Any] | None = None,
    take: int | None = None,
    withhold: float | None = None,
    time: str | None = None,
    mask: str | None = None,
    missing: Codes = (),
    parameters: str | Sequence[str] = (),
    forcing: str | Sequence[str] = (),
    vectors: str | Sequence[str | Sequence[str]] = (),
    periodic: str | Sequence[str] = (),
    dry_run: bool = False,
    overwrite: bool = False,
    workdir: Place = ".",
) -> xr.DataTree:
    """Read measured or simulated data into `data/NAME.zarr`, split into train, val and test.

    Args:
        data: Files, folders, xarray objects or tables of readings, in the formats of docs/importing.md.
        name: Of the dataset.
        variables: Those to take. By default all.
        dims: What each axis is, in the file's order, as in `"time,y,x"`, where the file does not say.
        geometry: `plane`, `torus`, `box`, `sphere` or `ball`. By default it is inferred.
        cycle: The frames in a daily or yearly cycle.
        skip: Frames to drop from the start of each trajectory.
        select: One value to keep of each axis or column, as in `{"level": 500}`.
        take: Keep only the first so many trajectories.
        withhold: A share of the points to keep out of train and val, so that `evaluate` can score new places.
        time: The variable or columns that say when the values hold.
        mask: A variable that is zero where there are no values.
        missing: Codes for a gap, such as `99` or `"wind=99"`.
        parameters: Numbers that each describe a trajectory.
        forcing: Numbers or fields that are known at all times, and not forecast.
        vectors: Each names its components, as in `"u,v"`.
        periodic: The axes whose ends join, or `"none"`. By default the files or the data show them.
        dry_run: Whether only to give the account, and write nothing.
        overwrite: Whether to replace a dataset of that name that was made otherwise.
        workdir: The folder that holds `data` and `runs`.

    Returns:
        The splits, read lazily, with each field as (trajectory, time, *space). `attrs["account"]` says what became of
        every variable, row and value.

    Example:
        >>> import numpy as np, xarray as xr
        >>> wave = xr.Dataset(coords={"time": np.arange(60.0), "x": np.arange(8) / 8, "y": np.arange(8) / 8})
        >>> wave["u"] = np.sin(2 * np.pi * (wave.x - wave.time / 20)) * np.cos(2 * np.pi * wave.y)
        >>> enfpde.import_data(wave, "wave")["train"].u.shape
        (1, 42, 8, 8)
        >>> readings = wave.isel(time=[0]).to_dataframe().reset_index()
    """
    from enfpde.stages import importing

    given: dict[str, Any] = {"geometry": geometry, "cycle": cycle, "skip": skip, "take": take, "withhold": withhold}
    given |= {"variables": _several(variables), "time": time, "mask": mask, "parameters": _several(parameters)}
    given |= {"forcing": _several(forcing), "vectors": _several(vectors), "periodic": _several(periodic)}
    options, inputs = _options(dims, select, missing, **given), [_input(each) for each in _several(data)]
    if dry_run:
        tree = xr.DataTree(xr.Dataset(attrs={"account": importing.dry_run(inputs, options).account}))
    else:
        tree = _opened(importing.import_data(inputs, name, options, Workspace(Path(workdir)), overwrite).path)
    _tell(tree.attrs.get("account"))
    return tree


@in_python()
def fit(
    dataset: Place | xr.DataTree | None = None,
    *,
    model: str | None = None,
    symmetry: str | None = None,
    geometry: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    init: Place | Model | None = None,
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    workdir: Place = ".",
) -> Model:
    """Fit a model, into `runs/NAME`. A fit that was stopped goes on, and one that is finished is only opened.

    Args:
        dataset: A name, a path, or what `generate` or `import_data` returned. By default the one finished last.
        model: `anchored`, the default, or `paper`, `dino`, `fno`, `gfno`, `cnode` or `transolver`.
        symmetry: One that the dataset's geometry has, or `none`. By default the dataset's.
        geometry: With no `dataset`, take the last one on this geometry.
        preset: How long to train: `smoke`, `quick`, `timed`, `best` or `paper`. By default the dataset's.
        seed: Of the first weights and the batches.
        init: A run to start from.
        name: Of the run. By default `DATASET-MODEL-SYMMETRY-sSEED`.
        settings: Changes to the recipe by dotted keys, as in `{"fit.seconds": 600}`.
        overwrite: Whether to replace a run of that name that has other settings.
        workdir: The folder that holds `data` and `runs`.

    Example:
        >>> enfpde.fit("wave", name="wave").path.name
        'wave'
    """
    from enfpde.stages import fit as stage
    from enfpde.stages.fit.plan import plan_fit

    workspace = Workspace(Path(workdir))
    changes = stage_overrides("fit", settings, model=model, symmetry=symmetry, seed=seed)
    data = stage.choose_dataset(workspace, _name(dataset), geometry)
    earlier = None if init is None else workspace.runs.finished(str(_name(init)))
    plan = plan_fit(stage.recipe_of(data, workspace, preset, changes), data.layout, data.symmetry, earlier)
    return Model(stage.fit(plan, data, workspace, name, overwrite))


@in_python()
def evaluate(
    runs: Place | Model | Sequence[Place | Model] = (),
    *,
    sparse: float | Sequence[float] = (),
    history: int = 1,
    data: Place | xr.DataTree | None = None,
    workdir: Place = ".",
) -> pd.DataFrame:
    """Score runs beside the simple methods, and write `report.html` into each run's folder.

    Args:
        runs: Names, paths or models. By default the one finished last.
        sparse: Shares of the points, above 0 and up to 1, from which to forecast as well as from all.
        history: How many frames a forecast starts from, where a method can use several.
        data: Another dataset to score on than the run's own.
        workdir: The folder that holds `data` and `runs`.

    Returns:
        A row for each method, split and share of the points, with the keys of `report.json` (docs/formats.md).
        Errors are in the dataset's units.

    Example:
        >>> scores = enfpde.evaluate(model).query("split == 'test'").set_index("method")
        >>> bool(scores.crps["anchored"] < scores.crps["persistence"])
        True
    """
    from enfpde.stages import evaluate as stage

    names = [str(_name(run)) for run in _several(runs)]
    return pd.DataFrame(stage.evaluate_named(names, _several(sparse), history, Workspace(Path(workdir)), _name(data)))


@in_python()
def load(run: Place, *, workdir: Place = ".") -> Model:
    """Open a finished run. It needs no dataset.

    Args:
        run: Its name, or the path of its folder.
        workdir: The folder that holds `runs`.

    Example:
        >>> model = enfpde.load("wave")
    """
    return Model(Workspace(Path(workdir)).runs.finished(str(_name(run))))


def _several(given: Any) -> list[Any]:
    single = isinstance(given, str | xr.Dataset | xr.DataArray | pd.DataFrame) or not isinstance(given, Iterable)
    return [given] if single else list(given)


def _times(given: Any) -> list[Any]:
    return list(np.atleast_1d(given)) if isinstance(given, xr.DataArray | np.ndarray) else _several(given)


def _thresholds(given: Thresholds | None) -> list[tuple[str, float]]:
    return [(field, value) for field, values in (given or {}).items() for value in _several(values)]


def _input(data: Data | Mapping[str, Any] | None) -> Any:
    if isinstance(data, Mapping) and not isinstance(data, xr.Dataset):
        return pd.DataFrame([data] if all(map(np.isscalar, data.values())) else data)
    return Path(data) if isinstance(data, str | PathLike) else data


def _name(given: Place | Model | xr.DataTree | None) -> str | None:
    if isinstance(given, xr.DataTree):
        return str(given.encoding["source"])
    path = given.path if isinstance(given, Model) else given
    return path if path is None or isinstance(path, str) else str(Path(path).absolute())


def _tell(account: dict[str, Any] | None) -> None:
    from enfpde.report.summary import surprises

    for line in surprises(account) if account else ():
        notice(line)


def _options(dims: Sequence[str], select: Mapping[str, Any] | None, missing: Codes, **given: Any) -> ImportOptions:
    dims = [dim.strip() for dim in (dims.split(",") if isinstance(dims, str) else dims)]
    chosen = {axis: str(value) for axis, value in (select or {}).items()}
    codes = [str(code) for code in _several(missing)]
    return ImportOptions.parse({"dims": dims, "select": chosen, "missing": codes, **given}, "import")


def _opened(path: Path) -> xr.DataTree:
    tree = xr.open_datatree(path, engine="zarr", zarr_format=3, chunks=None).drop_nodes("checksums")
    tree.encoding["source"] = str(path.absolute())
    return tree
