"""A file that lists reports, or holds a single station or a forcing with no place, as a table."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.readers.account import PLACES_NAMED
from enfpde.data.readers.codes import blank
from enfpde.data.readers.formats import reading
from enfpde.data.readers.intake import axes as finding
from enfpde.data.readers.intake.conventions import named_by, unit_of
from enfpde.data.readers.intake.interpret import Interpretation
from enfpde.data.readers.intake.values import declared_gaps, flag_says_bad
from enfpde.data.readers.names import beside_axes, stored_name
from enfpde.data.readers.positions import true_points
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.evidence import RowGroups, why_no_reading
from enfpde.data.readers.tables.table import LABELS, Table, faults_of
from enfpde.data.readers.times import exact_floats
from enfpde.geometry.outlines import GEOMETRIES
from enfpde.messages.errors import InputError


def as_table(found: Interpretation) -> Table:
    axes = found.axes
    data = found.data
    account = found.account
    label = found.source.label
    # A forcing may have a series for each trajectory, beside others that serve them all.
    is_forcing = found.options.forces(axes.main)
    members = [axes.members] if axes.members and is_forcing else []
    dims = list(dict.fromkeys([*members, *axes.space, *(data[axes.time].dims if axes.time else ())]))
    candidates = [name for name in found.names if {*data[name].dims, *members} == set(dims)]
    if not (
        any(tuple(axes.positions) in each.axes for each in GEOMETRIES.values()) or found.options.forces(*candidates)
    ):
        raise InputError(f"{label}: {finding.describe(data, axes.main)}, and nothing says where its values lie.")
    if not candidates or (found.options.variables and axes.unexplained):
        raise finding.unexplained(axes, label) if axes.unexplained else InputError(f"{label} has no readings.")

    def column(variable: xr.Variable) -> np.ndarray:
        with reading(label):
            return variable.set_dims({dim: data.sizes[dim] for dim in dims}).values.ravel()

    variables = {role: data.variables[name] for role, name in axes.positions.items()}
    places, units = true_points(
        {role: exact_floats(column(each)) for role, each in variables.items()},
        {role: unit_of(each.attrs) for role, each in variables.items()},
        found.expected,
    )
    times, clock = found.times({})
    when = (
        xr.Variable(data[axes.time].dims, times.reshape(data[axes.time].shape)) if axes.time else xr.Variable((), 0.0)
    )
    rows = pd.DataFrame(places | {"time": column(when)})
    faults = dict(faults_of(rows))
    rows = rows.assign(file=label, place=f"{Path(label).name} report", line=rows.index)
    for title, labels in _trajectory_columns(found.trajectory_names if is_forcing else [""]).items():
        rows[title] = column(xr.Variable(members, labels)) if members else labels[0]
    rows = rows.astype(dict.fromkeys(LABELS, "category"))
    kept = ~np.logical_or.reduce(list(faults.values()))
    account.read["rows"] += len(rows)
    for reason, faulty in faults.items():
        account.lose("rows", reason, faulty.sum(), map("report {}".format, rows.index[faulty][:PLACES_NAMED]))

    columns = {name: Column.of(str(name), pd.Series(column(data.variables[name]))) for name in candidates}
    groups = RowGroups(len(rows), [rows[axis] for axis in places], [rows["time"]] if axes.time else [])
    values = {}
    for name, cells in columns.items():
        if not found.options.variables and (reason := why_no_reading(cells, groups, list(columns.values()))):
            account.leave_out(name, reason)
            continue
        variable = data.variables[name]
        stored = beside_axes(stored_name(name), places)
        values[stored] = numbers = cells.values[kept]
        units[stored] = unit_of(variable.attrs)
        gaps = account.gaps(stored)
        gaps["missing in the file"] += int(np.isnan(numbers).sum())
        declared_gaps(variable, numbers, gaps)
        for flag in named_by(variable, "ancillary_variables"):
            if flag in data.variables and set(data[flag].dims) <= set(dims) and data[flag].dtype.kind in "fiu":
                blank(
                    numbers,
                    flag_says_bad(data[flag].attrs, column(data.variables[flag])[kept]),
                    f"flagged by {flag}",
                    gaps,
                )
        account.assign(name, "field", stored)
    if not values:
        raise InputError(f"{label} has no readings.")
    found.account_for_the_rest()
    return Table(
        label, tuple(places), rows[kept], pd.DataFrame(values, rows.index[kept]), units, clock if axes.time else None
    )


def _trajectory_columns(names: list[str]) -> dict[str, np.ndarray]:
    """Return each trajectory's label and name. The labels tell apart those with the same name, or with none."""
    if len(names) == 1:
        return {"trajectory": np.array(names), "trajectory_name": np.array(names)}
    earlier_namesakes = pd.Series(names).groupby(np.array(names)).cumcount()
    labels = [f"{name} {count}" for name, count in zip(names, earlier_namesakes, strict=True)]
    return {"trajectory": np.array(labels), "trajectory_name": np.array(names)}
