"""The stages as functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from enfpde.api.arguments import (
    Codes,
    Covariates,
    Data,
    OwnCode,
    Place,
    Stations,
    code_of,
    read_as,
    several,
    tell_surprises,
)
from enfpde.api.model import Model
from enfpde.configuration.recipes import DEFAULT_PRESET, load_recipe, stage_overrides
from enfpde.messages.options import in_python
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace

if TYPE_CHECKING:
    from enfpde.data.problem import AbstractProblem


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
    return _open(stage.generate(plan, Workspace(Path(workdir)), name, workers, overwrite, scheduler).path)


@in_python()
def import_data(
    data: Data | Sequence[Data],
    name: str,
    *,
    variables: str | Sequence[str] = (),
    dims: Sequence[str] = (),
    geometry: str | None = None,
    cycle: int | Sequence[int] | None = None,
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
    covariates: Covariates = (),
    test_from: Any = None,
    crs: str | None = None,
    stations: Stations = None,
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
        cycle: The frames in a daily, weekly or yearly cycle, or a list of several.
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
        covariates: What is known wherever a value is wanted, such as an elevation or a land class: the names of
            variables, or gridded files or xarray objects. A column that is constant at each station needs no mention.
        test_from: The date or time at which test begins. By default it is the last fifth.
        crs: The projection of x and y in files that state none, as in `"EPSG:28992"`.
        stations: A table with each station's name and position, for tables that have a column for each station, or
            that name their stations without positions.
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

    inputs, options = read_as(
        data,
        variables=variables,
        dims=dims,
        geometry=geometry,
        cycle=cycle,
        skip=skip,
        select=select,
        take=take,
        withhold=withhold,
        time=time,
        mask=mask,
        missing=missing,
        parameters=parameters,
        forcing=forcing,
        vectors=vectors,
        periodic=periodic,
        covariates=covariates,
        test_from=test_from,
        crs=crs,
        stations=stations,
    )
    if dry_run:
        tree = xr.DataTree(xr.Dataset(attrs={"account": importing.dry_run(inputs, options).account}))
    else:
        tree = _open(importing.import_data(inputs, name, options, Workspace(Path(workdir)), overwrite).path)
    tell_surprises(tree.attrs.get("account"))
    return tree


@in_python()
def fit(
    dataset: Place | xr.DataTree | None = None,
    *,
    model: Place | type | None = None,
    symmetry: str | None = None,
    geometry: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    init: Place | Model | None = None,
    all_data: bool = False,
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    workdir: Place = ".",
) -> Model:
    """Fit a model, into `runs/NAME`. A fit that was stopped goes on, and one that is finished is only opened.

    Args:
        dataset: A name, a path, or what `generate` or `import_data` returned. By default the one finished last.
        model: `anchored`, the default, or `paper`, `dino`, `fno`, `gfno`, `cnode` or `transolver`. A model of your
            own is given as its `.py` file or its class.
        symmetry: One that the dataset's geometry has, or `none`. By default the dataset's.
        geometry: With no `dataset`, take the last one on this geometry.
        preset: How long to train: `smoke`, `quick`, `timed`, `best` or `paper`. By default the dataset's.
        seed: Of the first weights and the batches.
        init: A run to start from.
        all_data: Whether to learn from test too, for use in earnest. `evaluate` then reports the back-test.
        name: Of the run. By default `DATASET-MODEL-SYMMETRY-sSEED`.
        settings: Changes to the recipe by dotted keys, as in `{"fit.seconds": 600}`.
        overwrite: Whether to replace a run of that name that has other settings.
        workdir: The folder that holds `data` and `runs`.

    Example:
        >>> enfpde.fit("wave", name="wave").path.name
        'wave'
    """
    from enfpde.models.own.code import own_model_in
    from enfpde.stages import fit as stage
    from enfpde.stages.fit.plan import plan_fit

    workspace = Workspace(Path(workdir))
    own = own_model_in(model)
    model = own.name if own else model
    changes = stage_overrides("fit", settings, model=model, symmetry=symmetry, seed=seed, all_data=all_data or None)
    data = stage.choose_dataset(workspace, name_of(dataset), geometry)
    earlier = None if init is None else workspace.runs.finished(str(name_of(init)))
    plan = plan_fit(stage.recipe_of(data, workspace, preset, changes), data.layout, data.symmetry, earlier, own)
    return Model(stage.fit(plan, data, workspace, name, overwrite))


@in_python()
def evaluate(
    runs: Place | Model | Sequence[Place | Model] = (),
    *,
    sparse: float | Sequence[float] = (),
    history: int = 1,
    data: Place | xr.DataTree | None = None,
    model: OwnCode = (),
    workdir: Place = ".",
) -> pd.DataFrame:
    """Score runs beside the simple methods, and write `report.html` into each run's folder.

    Args:
        runs: Names, paths or models. By default the one finished last.
        sparse: Shares of the points, above 0 and up to 1, from which to forecast as well as from all.
        history: How many frames a forecast starts from, where a method can use several.
        data: Another dataset to score on than the run's own.
        model: The `.py` files or classes of your own models, for those `runs` that are given by name or path.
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

    names = [str(name_of(run)) for run in several(runs)]
    code = [*code_of(model), *(each for run in several(runs) if isinstance(run, Model) for each in run._run.given_code)]
    rows = stage.evaluate_named(names, several(sparse), history, Workspace(Path(workdir)), name_of(data), code)
    return pd.DataFrame(rows)


@in_python()
def load(run: Place, *, model: OwnCode = (), workdir: Place = ".") -> Model:
    """Open a finished run. It needs no dataset.

    Args:
        run: Its name, or the path of its folder.
        model: The `.py` file or the class, if the run is of a model of your own.
        workdir: The folder that holds `runs`.

    Example:
        >>> model = enfpde.load("wave")
    """
    found = Workspace(Path(workdir)).runs.finished(str(name_of(run)))
    return Model(Run(found.path, code_of(model)))


def name_of(given: Place | Model | xr.DataTree | None) -> str | None:
    if isinstance(given, xr.DataTree):
        return str(given.encoding["source"])
    path = given.path if isinstance(given, Model) else given
    return path if path is None or isinstance(path, str) else str(Path(path).absolute())


def _open(path: Path) -> xr.DataTree:
    tree = xr.open_datatree(path, engine="zarr", zarr_format=3, chunks=None).drop_nodes("checksums")
    tree.encoding["source"] = str(path.absolute())
    return tree
