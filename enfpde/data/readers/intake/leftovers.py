"""The account of a source's variables that are no fields."""

from collections.abc import Collection, Hashable

import xarray as xr

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import ON_REQUEST
from enfpde.data.readers.intake.axes import VALID, Axes
from enfpde.data.readers.intake.conventions import helpers_in, role_in
from enfpde.data.readers.names import IDENTIFIER, plain, role_of
from enfpde.messages.options import Option

IN_TIME_ALONE = "it changes in time alone"


def account_for_the_rest(whole: xr.Dataset, axes: Axes, wanted: Collection[Hashable], account: Account) -> None:
    """Once the fields and parameters have their roles. `whole` is the source's data before any selection."""
    data = axes.data
    helpers = helpers_in(axes.data)
    for name in axes.positions.values():
        if name in whole.variables:
            account.assign(name, "coordinate")
    for name, variable in whole.variables.items():
        role = role_in(data, name) if name in data.variables else role_of(name) or "coordinate"
        is_summed = axes.time == VALID and role in ("time", "lead")
        if name == axes.time or is_summed or (role == "time" and name not in data.variables):
            account.assign(name, "time")
        elif name not in data.variables or (
            name in whole.dims and role in (None, "level", "trajectory", "channel", "point")
        ):
            account.assign(name, "coordinate")
        elif IDENTIFIER.fullmatch(plain(name)) or "cf_role" in variable.attrs:
            account.assign(name, "identifier")
        elif str(name) not in account.roles:
            account.leave_out(name, reason := helpers.get(name) or _why_left_out(name, role, axes, wanted))
            if reason == IN_TIME_ALONE:
                account.note(
                    f"{name} is left out, as {reason}. If it drives the fields, pass {Option.FORCING.given(name)}."
                )


def _why_left_out(name: Hashable, role: str | None, axes: Axes, wanted: Collection[Hashable]) -> str:
    data = axes.data
    variable = axes.data.variables[name]
    if role in ("time", "lead") and set(variable.dims) < set(data[axes.main].dims):
        return "another statement of time"
    if role in ("lon", "lat", "x", "y", "level") and (role != "level" or name in data.coords):
        return "another statement of place"
    if variable.dtype.kind not in "fiub":
        return "no numbers"
    if name in data.coords:
        return "a further coordinate"
    if name not in wanted and variable.ndim:
        return variable.attrs.get(ON_REQUEST, "not asked for")
    if set(variable.dims) - {axes.members} == {axes.frames}:
        return IN_TIME_ALONE
    return f"its axes ({', '.join(map(str, variable.dims))}) are not the fields'"
