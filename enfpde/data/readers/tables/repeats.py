"""Rows that share a place and a time. They may be averaged only if no column shows that they are different things."""

import numpy as np
import pandas as pd

from enfpde.data.readers.names import FLAG, VERTICAL
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.roles import Roles

SYSTEMATIC = 0.1  # the share of the rows that must be repeats, before a column of any name is suspected
MOSTLY = 0.9


def telling_apart(keys: pd.DataFrame, places: pd.DataFrame, roles: Roles, exempt: set[str]) -> Column | None:
    """A column that acts as a further axis: it differs between rows with the same `keys`, in a regular way."""
    repeated = keys.duplicated(keep=False).to_numpy()
    if not repeated.any():
        return None
    groups = keys[repeated].groupby(list(keys), sort=False).ngroup().to_numpy()
    sites = places[repeated].groupby(list(places), sort=False).ngroup().to_numpy()
    sizes = np.bincount(groups)
    readings = [column for name, column in roles.variables.items() if name not in exempt]

    def tells(column: Column) -> bool:
        codes = pd.Series(column.codes[repeated])
        if FLAG.fullmatch(column.plain) or np.mean(codes.groupby(groups).nunique() > 1) < MOSTLY:
            return False
        few = len(column.blank) <= sizes.max()
        if VERTICAL.fullmatch(column.plain):
            return few or sizes.mean() >= 3  # as in profiles, each with depths of its own
        # The name of a sensor belongs to one place, and the number of a row to one row.
        spread = np.mean(pd.Series(sites).groupby(codes).nunique() > 1) > 0.5
        if column in readings:
            return few and spread and len(sizes) > 2 and repeated.mean() > 0.5
        return repeated.mean() > SYSTEMATIC and (spread or (not sites.any() and roles.others[column] != "identifier"))

    return next(filter(tells, [*roles.others, *(readings if len(readings) > 1 else [])]), None)
