"""Model output whose positions stand in a grid file, as that of ICON, MPAS, FESOM, CAM-SE, NEMO and ROMS does."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import xarray as xr

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.axes import describe, main_field, positions_in
from enfpde.data.readers.intake.conventions import named_by, role_in
from enfpde.data.readers.intake.wanted import wanted_in
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

# How the names of two positions differ, as clon and clat or lonCell and latCell do.
TWINS = {"longitude": "latitude", "lon": "lat", "long": "lat", "glam": "gphi"}
STANDARD_NAMES = {"lon": "longitude", "lat": "latitude"}
GRID_IDENTIFIER = "uuidOfHGrid"  # by which ICON's output names its grid


class Positions(NamedTuple):
    """Two variables of a source that give the place of each point."""

    source: Source
    names: dict[str, str]  # by their roles: lon and lat, or x and y

    @property
    def sizes(self) -> dict[Hashable, int]:
        first = next(iter(self.names.values()))
        return {dim: size for dim, size in self.source.data[first].sizes.items() if size > 1}


def with_positions_from_grid_files(sources: Sequence[Source], options: ImportOptions, account: Account) -> list[Source]:
    """Return the sources, each with the positions that it lacks. A file that serves only for those is used up."""
    unplaced = {source: main for source in sources if (main := _unplaced_field(source.data, options))}
    offered = [each for source in sources for each in _positions_of(source)] if unplaced else []
    fits = {source: fit for source, main in unplaced.items() if (fit := _best_fit(source, main, offered))}
    grid_files = dict.fromkeys(
        positions.source
        for source, (positions, _) in fits.items()
        if unplaced[source] not in positions.source.data and not _has_frames(positions.source.data)
    )
    placed = []
    for source in (each for each in sources if each not in grid_files):
        if source in fits:
            positions, dims = fits[source]
            account.note(f"The positions are {' and '.join(positions.names.values())} of {positions.source.label}.")
            source = _with_positions(source, positions, dims, options)
            for name in positions.names.values():
                account.assign(name, "coordinate")
        elif source in unplaced and offered and not options.dims:
            _require_no_axis_of_points(source, unplaced[source], offered[0], options)
        placed.append(source)
    for source in grid_files:
        for unused in (*source.data.variables, *source.left_out):
            account.leave_out(
                unused, f"it is in the grid file. To keep it, name it with {Option.COVARIATE} or {Option.MASK}"
            )
    return placed


def _require_no_axis_of_points(source: Source, main: Hashable, positions: Positions, options: ImportOptions) -> None:
    """Refuse a field that no positions fit, unless it needs none, as a forcing that is one number does not."""
    field = source.data[main].squeeze()
    unknown = [dim for dim in field.dims if not (role_in(source.data, dim) or find(str(dim), options.select))]
    if unknown and positions.source is not source:
        shape = " x ".join(map(str, positions.sizes.values()))
        raise InputError(
            f"{source.label}: {describe(source.data, main)}, and the {shape} positions in {positions.source.label} "
            "do not fit it. Give the grid file of this run."
        )


def _unplaced_field(data: xr.Dataset, options: ImportOptions) -> Hashable | None:
    """Return the main field of a file, if no variable says where its values lie."""
    if not (names := wanted_in(data, options.variables, options.covariates)):
        return None
    main = main_field(data, names)
    stated = [name for role, name in positions_in(data, main, None).items() if role != "z" and name in data.variables]
    return None if stated else main


def _has_frames(data: xr.Dataset) -> bool:
    return any(size > 1 and role_in(data, dim) == "time" for dim, size in data.sizes.items())


def _positions_of(source: Source) -> Iterator[Positions]:
    """Yield each pair of positions. A grid file has several, such as those of its cells, edges and vertices."""
    data = source.data
    numeric = {str(name): each for name, each in data.variables.items() if each.dtype.kind == "f" and each.ndim}
    roles = {name: role_in(data, name) for name in numeric}
    for first, variable in numeric.items():
        alike = [name for name, other in numeric.items() if other.dims == variable.dims and name != first]
        twins = [first.lower().replace(lon, lat) for lon, lat in TWINS.items() if lon in first.lower()]
        latitudes = [name for name in alike if name.lower() in twins]
        latitudes += [name for name in alike if (roles[first], roles[name]) == ("lon", "lat")]
        ordinates = [name for name in alike if (roles[first], roles[name]) == ("x", "y")]
        if latitudes:
            yield Positions(source, {"lon": first, "lat": latitudes[0]})
        elif ordinates:
            yield Positions(source, {"x": first, "y": ordinates[0]})


def _best_fit(
    source: Source, main: Hashable, offered: Sequence[Positions]
) -> tuple[Positions, dict[Hashable, Hashable]] | None:
    """Return the positions that fit a field, with the field's name for each of their axes."""
    fitting = [(each, dims) for each in offered if (dims := _matching_dims(source.data, main, each))]
    if not fitting:
        return None
    named = named_by(source.data.variables[main], "coordinates")

    def merit(fit: tuple[Positions, dict[Hashable, Hashable]]) -> tuple[int, ...]:
        positions, dims = fit
        first = next(iter(positions.names.values()))
        has_role = role_in(positions.source.data, first) is not None
        return positions.source is source, first in named, list(dims) == list(dims.values()), has_role

    best = max(fitting, key=merit)
    rivals = [fit[0] for fit in fitting if merit(fit) == merit(best) and not _agree(fit[0], best[0])]
    if others := [each.source.label for each in rivals if each.source is not best[0].source]:
        raise InputError(f"{listed([best[0].source.label, *others])} each fit {source.label}. Give one grid file.")
    identifiers = {each.data.attrs.get(GRID_IDENTIFIER) for each in (source, best[0].source)} - {None}
    if len(identifiers) > 1:
        raise InputError(f"{best[0].source.label} is not the grid of {source.label}: their {GRID_IDENTIFIER} differ.")
    return best


def _matching_dims(data: xr.Dataset, main: Hashable, positions: Positions) -> dict[Hashable, Hashable]:
    """Return the field's axis for each axis of the positions: the one of that name, or the only one of that length."""
    free = {dim: size for dim, size in data[main].sizes.items() if role_in(data, dim) in (None, "point", "x", "y")}
    matches = {}
    for theirs, length in positions.sizes.items():
        candidates = [dim for dim, size in free.items() if size == length]
        if theirs not in candidates and len(candidates) != 1:
            return {}
        matches[theirs] = theirs if theirs in candidates else candidates[0]
        del free[matches[theirs]]
    return matches


def _agree(one: Positions, other: Positions) -> bool:
    pairs = zip(one.names.values(), other.names.values(), strict=True)
    return all(one.source.data.variables[own].equals(other.source.data.variables[theirs]) for own, theirs in pairs)


def _with_positions(
    source: Source, positions: Positions, dims: dict[Hashable, Hashable], options: ImportOptions
) -> Source:
    """Return a source with positions, and with the variables of their file that a flag names."""
    grid = positions.source.data

    def on_own_axes(name: Hashable) -> xr.Variable:
        variable = grid.variables[name].squeeze().to_base_variable()
        variable.dims = tuple(dims[dim] for dim in variable.dims)
        return variable

    coordinates = {}
    for role, name in positions.names.items():
        coordinates[name] = on_own_axes(name)
        stated = {"standard_name": STANDARD_NAMES[role]} if role in STANDARD_NAMES else {}
        coordinates[name].attrs = coordinates[name].attrs | stated
    asked = [*options.variables, *options.covariates, *filter(None, [options.mask])]
    on_grid = [name for name, each in grid.items() if set(each.squeeze().dims) == dims.keys()]
    wanted = [name for name in on_grid if find(str(name), asked) and name not in source.data.variables]
    data = source.data.assign({name: on_own_axes(name) for name in wanted})
    return replace(source, data=data.assign_coords(coordinates))
