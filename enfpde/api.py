"""The Python interface. It does what the commands do, in the same folders, and resumes as they do.

The stages are imported as they are needed: JAX and the solvers are slow to load.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.console import notice
from enfpde.data.readers.options import ImportOptions
from enfpde.recipes import DEFAULT_PRESET, load_recipe, stage_overrides
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace

if TYPE_CHECKING:
    from enfpde.inference.core import Core
    from enfpde.models.contents import Contents
    from enfpde.models.paper.core import PaperCore
    from enfpde.problem import AbstractProblem

Place = str | PathLike[str]
Codes: TypeAlias = float | str | Sequence[float | str]
Data: TypeAlias = Place | xr.Dataset | xr.DataArray | pd.DataFrame


class Model:
    """A finished run. `fit` and `load` return one."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def path(self) -> Path:
        return self._run.path

    @cached_property
    def core(self) -> Core | PaperCore:
        """An Equinox module for `jit`, `vmap` and `grad`: the anchored model's filter, or the paper model's latents."""
        from enfpde.stages.forecast.core import core_of

        return core_of(self._contents)

    def forecast(
        self,
        observations: Data | Mapping[str, Any] | None = None,
        times: Any = (),
        at: Place | pd.DataFrame | Mapping[str, Any] | None = None,
        *,
        forcing: Data | Mapping[str, Any] | None = None,
        dims: Sequence[str] = (),
        select: Mapping[str, Any] | None = None,
        time: str | None = None,
        mask: str | None = None,
        missing: Codes = (),
        std: bool = True,
    ) -> xr.Dataset:
        """Each field and its `NAME_std`, at the points of the table `at`, or else on the training grid.

        `times` are dates, or leads from the earliest observation in the dataset's time unit.
        A steady study takes none, and its `observations` are designs, such as a table with a row for each.
        `forcing` is a table or gridded data with the time and each forcing, from the first reading to the last time.
        `std=False` leaves out the error bars, which take most of the time.
        Readings that state another unit are converted to the run's. The other keywords are as for `import_data`.
        """
        from enfpde.stages.forecast import Inputs, Request

        times = list(np.atleast_1d(times) if isinstance(times, xr.DataArray | np.ndarray) else _several(times))
        options = _options(dims, select, missing, time=time, mask=mask)
        inputs = Inputs(
            _input(observations),
            times,
            _input(at if at is None or isinstance(at, str | PathLike | pd.DataFrame) else dict(at)),
            _input(forcing),
            options,
        )
        request = Request.of(self._contents, inputs, std)
        _tell(request.start.account)
        return request.result()

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    @cached_property
    def _contents(self) -> Contents:
        from enfpde.models.contents import Contents

        return Contents(self._run)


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
    """Solve a `Problem` class, a shipped problem, or that of a .py file or a recipe. `settings` are as for `--set`."""
    from enfpde.stages import generate as stage
    from enfpde.stages.generate.plan import plan_class, plan_generate

    changes = stage_overrides("generate", settings, seed=seed, solver=solver)
    if isinstance(problem, str | PathLike):
        plan = plan_generate(load_recipe(str(problem), preset, changes))
    else:
        plan = plan_class(problem, preset, changes)
    return _opened(stage.generate(plan, Workspace(Path(workdir)), name, workers, overwrite, scheduler).path)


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
    """Make a dataset of files, xarray objects or tables of readings.

    `withhold` keeps that share of the points out of train and val, so that `evaluate` can score new places.
    `time` names the variable or columns that say when the values hold, and `mask` one that is zero where there are
    none. `missing` are codes for a gap, such as `99` or `"wind=99"`. `parameters` each describe a trajectory.
    A `forcing` is known at all times, and not forecast. Each of the `vectors` names its components, as in `"u,v"`.
    `periodic` are the axes whose ends join, or `"none"`; by default the files or the data show them.

    The result's `attrs["account"]` says what became of every variable, row and value. A `dry_run` gives only that.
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
    """Train on a dataset; by default the one finished last. `init` is a run to start from."""
    from enfpde.stages import fit as stage
    from enfpde.stages.fit.plan import plan_fit

    workspace = Workspace(Path(workdir))
    changes = stage_overrides("fit", settings, model=model, symmetry=symmetry, seed=seed)
    data = stage.choose_dataset(workspace, _name(dataset), geometry)
    earlier = None if init is None else workspace.runs.finished(str(_name(init)))
    plan = plan_fit(stage.recipe_of(data, workspace, preset, changes), data.layout, data.symmetry, earlier)
    return Model(stage.fit(plan, data, workspace, name, overwrite))


def evaluate(
    runs: Place | Model | Sequence[Place | Model] = (),
    *,
    sparse: float | Sequence[float] = (),
    history: int = 1,
    data: Place | xr.DataTree | None = None,
    workdir: Place = ".",
) -> pd.DataFrame:
    """The rows of `report.json`: one for each method, split and share of points seen.

    With a `history` of K, methods that can use them also get the K − 1 frames before frame 0.
    """
    from enfpde.stages import evaluate as stage

    names = [str(_name(run)) for run in _several(runs)]
    return pd.DataFrame(stage.evaluate_named(names, _several(sparse), history, Workspace(Path(workdir)), _name(data)))


def load(run: Place, *, workdir: Place = ".") -> Model:
    """A run, by its name or the path of its folder."""
    return Model(Workspace(Path(workdir)).runs.finished(str(_name(run))))


def _several(given: Any) -> list[Any]:
    single = isinstance(given, str | xr.Dataset | xr.DataArray | pd.DataFrame) or not isinstance(given, Iterable)
    return [given] if single else list(given)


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
