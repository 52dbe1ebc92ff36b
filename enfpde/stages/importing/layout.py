"""Which of the trajectories' variables a dataset has, and as what."""

import numpy as np

from enfpde.data.readers.account import LEFT_OUT, Account
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.intake.splitting import frame_interval
from enfpde.data.readers.intake.vectors import vectors_of
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.store import BEYOND_LIMIT, Layout
from enfpde.data.windows import evenly
from enfpde.geometry.regridding import common_grid
from enfpde.geometry.shapes import SHAPE_FIELDS, has_holes
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

MAX_FIELDS = 32
MESHES_SEEN = 8  # in search of a hole
VALUES_AT_ONCE = 2**22  # which bounds the memory


def layout_of(trajectories: list[Series], training: list[Series], options: ImportOptions, account: Account) -> Layout:
    first = trajectories[0]
    own_meshes = len({series.grid for series in trajectories}) > 1
    grid = common_grid([series.grid for series in training]) if own_meshes else first.grid
    # A mask that differs between trajectories is also their shape, which drives them.
    static = [name for name in first.static if account.roles.get(name) != "mask" or differing([name], trajectories)]
    censored = tuple(name for name in first.fields if name + BEYOND_LIMIT in first.fields)
    fields = {
        name: field.unit
        for name, field in first.fields.items()
        if not (field.is_forcing or field.is_covariate or name.removesuffix(BEYOND_LIMIT) in set(censored) - {name})
    }
    if not fields or len(first.fields) + len(static) > MAX_FIELDS:
        raise InputError(
            f"With {Option.VAR}, choose 1 to {MAX_FIELDS} fields that change in time: "
            f"{listed(first.fields | first.static)}."
        )
    if own_meshes and any(has_holes(series.grid, grid) for series in evenly(training, MESHES_SEEN)):
        static += SHAPE_FIELDS
    forcing = {name: _is_a_number(name, trajectories) for name, field in first.fields.items() if field.is_forcing}
    # On a grid the dynamics meet a forcing field at every point. Between stations only a covariate can tell of it.
    is_scattered = (grid.mesh and not own_meshes) or first.rows is not None
    covariates = [
        name
        for name, field in first.fields.items()
        if field.is_covariate or (field.is_forcing and is_scattered and not forcing[name])
    ]
    return Layout(
        grid=grid,
        clock=first.clock,
        frame_interval=frame_interval(trajectories),
        fields=fields,
        parameters=_parameters(trajectories, options, account),
        static=tuple(static),
        forcing=tuple(name for name in forcing if forcing[name]),
        forcing_fields=tuple(name for name in forcing if not forcing[name]),
        vectors=vectors_of(first, options.vectors),
        own_meshes=own_meshes,
        covariates=tuple(covariates),
        censored=tuple(name for name in censored if name in fields),
        moving=first.rows is not None,
    )


def differing(static: list[str], trajectories: list[Series]) -> bool:
    """Return whether any of these static fields differs between the trajectories."""
    values = (series.read_static(static) for series in trajectories if static)
    first = next(values, np.zeros(0))
    return any(not np.array_equal(each, first, equal_nan=True) for each in values)


def _parameters(trajectories: list[Series], options: ImportOptions, account: Account) -> tuple[str, ...]:
    parameters = []
    for name in account.with_role("parameter"):
        values = {repr(each.parameters.get(name)) for each in trajectories}
        asked = find(name, options.parameters) or options.forces(name)
        if repr(None) in values and asked:
            raise InputError(f"{name} changes or is missing within a trajectory, so it is no parameter.")
        if repr(None) in values:
            account.revise(name, LEFT_OUT + "it changes from file to file, or some lack it")
        elif len(values) == 1 and not (asked or trajectories[0].source.separate):  # as do a file's own constants
            account.revise(name, LEFT_OUT + "one number for all trajectories")
        else:
            parameters.append(name)
    return tuple(parameters)


def _is_a_number(forcing: str, trajectories: list[Series]) -> bool:
    """Return whether a forcing is the same at all points of each frame."""
    for series in trajectories:
        size = max(VALUES_AT_ONCE // len(series.grid.coordinates), 1)
        for part in (series[start : start + size] for start in range(0, len(series), size)):
            values = part.read([forcing]).reshape(len(part), -1)
            if np.any(np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)):
                return False
    return True
