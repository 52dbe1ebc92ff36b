"""Solve a problem from many random starts, into a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from loky import cpu_count

from enfpde.configuration.settings import Tree, require_same
from enfpde.data.dataset import Dataset
from enfpde.data.problem import AbstractProblem
from enfpde.data.store import FORMAT_VERSION, SPLITS, StoreWriter, create_store
from enfpde.geometry.shapes import on_common_grid
from enfpde.messages.console import notice, progress
from enfpde.messages.errors import ComputationError, DamageError, InputError
from enfpde.messages.options import Option
from enfpde.stages.generate.plan import GeneratePlan
from enfpde.stages.generate.repair import describe_again, discard_damaged
from enfpde.stages.generate.solvers import batch_size, solve, solver_name, solver_version
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import staged
from enfpde.workspace.workers import Workers, cluster, processes, threads


def generate(
    plan: GeneratePlan,
    workspace: Workspace,
    name: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> Dataset:
    path = workspace.datasets.path_for(plan.recipe.dataset_name if name is None else name)
    workspace.datasets.require_replaceable(path)
    record = plan.record(workspace.root)
    stored = None if overwrite else _continued(path, plan)
    if stored and stored.settings == record and stored.is_whole:
        notice(f"The dataset {path} is done already.")
        return stored

    asked = _solver_of(stored, plan.problem) if stored else plan.settings.solver
    with (
        _started(plan, asked, workers, scheduler) as (pool, kind, version),
        workspace.datasets.claimed(path, overwrite, partial(_require_continued, plan, kind)) as folder,
    ):
        create = partial(_create, plan, record, {"name": solver_name(plan.problem, kind), "version": version})
        if not folder.exists():
            with staged(folder) as draft:
                create(draft, FORMAT_VERSION)
        elif _continued(folder, plan) is None:  # asked again, as another command may have come first
            describe_again(folder, create)
        discard_damaged(Dataset(folder))
        store = StoreWriter(folder)
        _begin(store, plan, record)
        _fill(store, plan, pool, kind)
        store.finish(workspace.datasets.next_rank(path))
    return Dataset(path)


def require_solver(plan: GeneratePlan, workspace: Workspace, name: str | None = None) -> None:
    """Refuse now what `generate` would refuse for lack of a solver."""
    if plan.problem.jax_solver is not None and plan.settings.solver != "reference":
        return
    stored = _continued(workspace.datasets.path_for(plan.recipe.dataset_name if name is None else name), plan)
    if not (stored and stored.is_whole):
        with _started(plan, plan.settings.solver, 1, None):
            pass


def _create(plan: GeneratePlan, record: Tree, solver: dict[str, str], path: Path, version: int) -> None:
    attributes = {"format_version": version, "symmetry": plan.problem.symmetry, "settings": record, "solver": solver}
    create_store(path, plan.layout, dict.fromkeys(SPLITS, plan.problem.times(plan.settings.frames)), attributes)
    _begin(StoreWriter(path), plan, record)


def _begin(store: StoreWriter, plan: GeneratePlan, record: Tree) -> None:
    parameters = {split: plan.parameters(split) for split in SPLITS} if plan.layout.parameters else {}
    store.begin(plan.counts, record)
    for split, values in parameters.items():
        store.write_parameters(split, values)


@contextmanager
def _started(
    plan: GeneratePlan, asked: str | None, count: int | None, scheduler: str | None
) -> Iterator[tuple[Workers, str, str]]:
    """Workers whose solver loads, with its kind and version."""
    kind = asked or "reference"
    local_count = min(count or cpu_count(), sum(plan.counts.values()))
    with cluster(scheduler, count) if scheduler else (threads if kind == "jax" else processes)(local_count) as pool:
        try:
            version = pool.call(solver_version, plan.source, plan.settings.equation, kind)
        except InputError:
            if asked is not None or plan.problem.jax_solver is None:
                raise
        else:
            yield pool, kind, version
            return
    notice(f"{plan.problem.solver.capitalize()} cannot be loaded, so the JAX solver takes its place.")
    with _started(plan, "jax", count, scheduler) as started:
        yield started


def _fill(store: StoreWriter, plan: GeneratePlan, pool: Workers, kind: str) -> None:
    total = sum(plan.counts.values())
    size = pool.call(batch_size, plan, kind)
    layout = plan.layout
    missing = dict.fromkeys((split, index) for split, index, _ in store.missing())
    notice(f"Solving {len(missing)} of {total} trajectories with {solver_name(plan.problem, kind)} into {store.path}.")
    # Batches are fixed and whole, so a trajectory's rounding does not depend on which others were missing.
    firsts = dict.fromkeys((split, index - index % size) for split, index in missing)
    batches = ((split, range(first, first + size)) for split, first in firsts)
    with progress(plan.settings.problem, total, total - len(missing)) as update:
        for (split, indices), solved in pool.as_finished(partial(solve, plan, kind), batches):
            for index, frames in zip(indices, solved, strict=True):
                if (split, index) in missing:
                    _require_finite(frames, split, index, plan.problem)
                    if layout.own_meshes and (mesh := plan.mesh_of(split, index)):
                        shape = on_common_grid({}, mesh, layout.grid, layout.static)
                        store.write_drivers(split, index, mesh, shape, np.zeros(0))
                    store.write(split, index, dict(zip(layout.framed, frames, strict=True)))
                    del missing[split, index]
                    update(total - len(missing))


def _solver_of(dataset: Dataset, problem: AbstractProblem) -> str:
    return "jax" if dataset.solver["name"] == problem.jax_solver else "reference"


def _continued(path: Path, plan: GeneratePlan) -> Dataset | None:
    """Return the dataset that is there, if it opens.

    One that the plan does not merely continue or enlarge is refused.
    """
    try:
        dataset = Dataset(path)
    except DamageError:
        return None
    if dataset.imported:
        raise InputError(
            f"{path} holds imported data. Choose another {Option.NAME}, or discard it with {Option.OVERWRITE}."
        )
    stored: dict[str, Any] = dataset.settings["generate"]
    enlarged = stored | {split: max(stored[split], count) for split, count in plan.counts.items()}
    enlarged["problem"] = Path(stored["problem"]).name
    solver = _solver_of(dataset, plan.problem)
    require_same(
        f"The dataset {path}",
        {"preset": dataset.settings["preset"], "solver": solver, "generate": enlarged},
        {"preset": plan.recipe.preset, "solver": plan.settings.solver or solver, "generate": plan.resolved},
    )
    return dataset


def _require_continued(plan: GeneratePlan, kind: str, path: Path) -> None:
    dataset = _continued(path, plan)
    if dataset is None or _solver_of(dataset, plan.problem) != kind:
        raise InputError(f"{path} cannot be continued with this solver.")


def _require_finite(frames: Float[np.ndarray, "..."], split: str, index: int, problem: AbstractProblem) -> None:
    if not np.isfinite(frames).all():
        raise ComputationError(
            f"The solver returned NaN or infinity in trajectory {index} of the {split} split; the finished "
            f"trajectories are kept. The step is probably too long: try {Option.SET.pair('generate.equation.dt', '')}"
            f"{problem.dt / 2:g} with a new {Option.NAME}, or with {Option.OVERWRITE}."
        )
