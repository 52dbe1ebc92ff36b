"""Several files make one series or several trajectories, as their places, times and values show."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from enfpde.data.clock import common_clock
from enfpde.data.crs import differ
from enfpde.data.readers.account import REPEATED, Account
from enfpde.data.readers.intake.series import Field, Series, concatenated, overlay
from enfpde.data.readers.intake.space import same_grid
from enfpde.data.units import labelled
from enfpde.geometry.shapes import Shape
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

SAME_TIME = 1e-3  # of a step
SMALLEST_MESH = 8  # a file with fewer places holds stations
SHARED = 1.5  # the points of all trajectories, against those of the fullest, up to which they are one set
SAME_VALUE = 1e-3  # of a frame's standard deviation


def join_parts(parts: list[Series], account: Account) -> list[Series]:
    """Join the parts of each trajectory.

    They end on one clock, in the same units, and on one grid unless each has a mesh of its own.
    """
    for part in parts:
        if not part.timed and any(each.timed for each in parts):
            raise InputError(
                f"{part.source.label} has no time axis. If one is time, say so with {Option.TIME} or {Option.DIMS}."
            )
    _require_one_projection(parts)
    parts = _on_one_clock(_in_one_unit(parts, account))
    if not (meshes := _own_meshes(parts)):
        return _join(*_on_one_grid(parts), account)
    _require_same_fields([part for each in meshes for part in _merge(each)])
    return [series for each in meshes for series in _join(*_on_one_grid(each), account)]


def _require_one_projection(parts: list[Series]) -> None:
    """Refuse parts in different projections, such as two zones of UTM, where the same x and y are other places."""
    projected = [part for part in parts if part.grid_mapping and "x" in part.grid.axes]
    for part in projected[1:]:
        if differ(projected[0].crs, part.crs):
            raise InputError(
                f"{part.source.label} and {projected[0].source.label} are in different projections. Import them apart."
            )


def _join(parts: list[Series], regions: list[int], account: Account) -> list[Series]:
    members: defaultdict[tuple[int, int] | None, list[Series]] = defaultdict(list)
    for part, region in zip(parts, regions, strict=True):
        members[None if part.source.separate else (part.member, region)].append(part)
    apart = members.pop(None, [])
    merged = {key: _merge(each) for key, each in members.items() if key}
    _require_same_fields([*apart, *(part for each in merged.values() for part in each)])
    series = defaultdict(list)
    for (member, _), each in merged.items():
        for index, chain in enumerate(_chain(each, account) if each[0].timed else each):
            series[member, index].append(chain)
    return apart + [overlay(each) if len(each) > 1 else each[0] for each in series.values()]


def _in_one_unit(parts: list[Series], account: Account) -> list[Series]:
    """Convert each variable to its unit in the first file that has it. A field must lie at one level in all."""
    firsts: dict[str, tuple[Field, Series]] = {}
    units: dict[str, str] = {}

    def converted(name: str, field: Field, part: Series) -> Field:
        first, origin = firsts.setdefault(name, (field, part))
        if first.level and field.level and field.level.differs_from(first.level):
            raise InputError(
                f"{name} lies at {first.level} in {origin.source.label}, but at {field.level} in {part.source.label}. "
                "Import them apart."
            )
        if field.unit == first.unit or not (field.unit and first.unit):
            return field
        return field.mapped(account.conversion(name, field.unit, first.unit), first.unit)

    def agreeing(part: Series) -> Series:
        fields, static = (
            {name: converted(name, field, part) for name, field in kind.items()} for kind in (part.fields, part.static)
        )
        wanted = {name: units.setdefault(name, unit) for name, unit in part.units.items() if unit}
        parameters = {
            name: float(account.conversion(name, part.units.get(name, ""), wanted.get(name, ""))(np.array(value)))
            for name, value in part.parameters.items()
        }
        axes = {
            axis: account.conversion(axis, part.units.get(axis, ""), wanted.get(axis, ""))(nodes)
            for axis, nodes in part.grid.axes.items()
        }
        moved = any(nodes is not part.grid.axes[axis] for axis, nodes in axes.items())
        grid = replace(part.grid, axes=axes) if moved else part.grid
        return replace(part, grid=grid, fields=fields, static=static, parameters=parameters, units=wanted)

    return list(map(agreeing, parts))


def _on_one_clock(parts: list[Series]) -> list[Series]:
    first = common_clock({part.source.label: part.clock for part in parts})
    clock = first.suiting(np.concatenate([part.on_clock(first).times for part in parts]))
    return [part.on_clock(clock) for part in parts]


def _own_meshes(parts: list[Series]) -> list[list[Series]]:
    """Return the parts on each mesh, where simulations have one each.

    Otherwise none: a network's stations come and go.
    """
    if any(not part.grid.mesh or part.clock.epoch or "lon" in part.grid.axes for part in parts):
        return []
    on: defaultdict[bytes, list[Series]] = defaultdict(list)
    for part in parts:
        on[part.grid.coordinates.tobytes()].append(part)
    meshes = [each[0].grid for each in on.values()]
    starts = {min(part.times[0] for part in each) for each in on.values()}
    if len(starts) == len(meshes) or min(mesh.shape for mesh in meshes) < (SMALLEST_MESH,):
        return []
    if len({tuple(mesh.axes) for mesh in meshes}) > 1 or all(same_grid(meshes[0], mesh) for mesh in meshes):
        return []
    union = np.unique(np.concatenate([mesh.coordinates for mesh in meshes]), axis=0)
    apart = len(union) > SHARED * max(mesh.shape[0] for mesh in meshes)
    solid = all(np.ptp(nodes) > 0 for nodes in meshes[0].axes.values())
    return list(on.values()) if apart or (solid and Shape.of(meshes[0], meshes[0]).is_evident) else []


def _on_one_grid(parts: list[Series]) -> tuple[list[Series], list[int]]:
    """Put the parts on one grid, and number their regions if dated files each have stations of their own."""
    first = parts[0]
    together = [0] * len(parts)
    odd = next((part for part in parts if part.grid is not first.grid and not same_grid(first.grid, part.grid)), None)
    if odd is None:
        return [replace(part, grid=first.grid) for part in parts], together
    if not all(part.grid.mesh and list(part.grid.axes) == list(first.grid.axes) for part in parts):
        raise InputError(f"{odd.source.label} and {first.source.label} are on different grids. Import them apart.")
    grids = list(dict.fromkeys(part.grid for part in parts))
    points, places = np.unique(np.concatenate([grid.coordinates for grid in grids]), axis=0, return_inverse=True)
    mesh = replace(first.grid, axes=dict(zip(first.grid.axes, points.T, strict=True)), cells=None)
    own = dict(zip(grids, np.split(places, np.cumsum([grid.shape[0] for grid in grids])[:-1]), strict=True))
    regions = {each.tobytes(): len(np.unique(each)) for each in own.values()}
    numbers = {region: number for number, region in enumerate(regions)}
    is_network = (
        first.clock.epoch
        and sum(regions.values()) == len(points)
        and all(part.fields.keys() == first.fields.keys() for part in parts)
    )
    spread = [part.on_mesh(mesh, own[part.grid]) for part in parts]
    return spread, [numbers[own[part.grid].tobytes()] for part in parts] if is_network else together


def _merge(parts: list[Series]) -> list[Series]:
    """Files with other fields at the same times belong together."""
    by_times: dict[bytes, list[Series]] = defaultdict(list)
    for part in parts:
        peers = by_times[part.times.tobytes()]
        at = next((at for at, peer in enumerate(peers) if _complements(part, peer)), None)
        if at is None:
            peers.append(part)
        else:
            both = {
                key: getattr(peers[at], key) | getattr(part, key) for key in ("fields", "static", "parameters", "units")
            }
            peers[at] = replace(peers[at], **both)
    return [part for peers in by_times.values() for part in peers]


def _complements(part: Series, peer: Series) -> bool:
    """Return whether a part holds other variables than its peer, so that both may be of one trajectory."""
    if not (part.timed or part.fields):  # the input fields of one design, in a file of their own
        return not part.static.keys() <= peer.static.keys()
    return not part.fields.keys() & peer.fields.keys()


def _require_same_fields(parts: list[Series]) -> None:
    def described(part: Series) -> list[str]:
        fields = part.fields | part.static
        return sorted(labelled(name, field.unit) for name, field in fields.items())

    for part in parts:
        if described(part) != described(parts[0]):
            raise InputError(
                f"{parts[0].source.label} has {listed(described(parts[0]))}, but {part.source.label} has "
                f"{listed(described(part))}. Choose what they share with {Option.VAR}, or import them apart."
            )


def _chain(parts: list[Series], account: Account) -> list[Series]:
    """Chain the parts that follow each other, with each time once.

    Where a restart repeats times, the later file counts.
    """
    chains: list[list[Series]] = []
    for part in sorted(parts, key=lambda part: part.times[0]):
        margin = SAME_TIME * np.diff(part.times).min() if len(part) > 1 else 0
        open_chains = [chain for chain in chains if _continues(chain, part, margin)]
        if not open_chains:
            chains.append([part])
            continue
        chain = max(open_chains, key=lambda chain: _likeness(chain[-1], part)) if open_chains[1:] else open_chains[0]
        tail = _reaching(chain, part.times[0] - margin)
        before = [piece[: int(np.searchsorted(piece.times, part.times[0] - margin))] for piece in tail]
        after = [piece[int(np.searchsorted(piece.times, part.times[-1] + margin, "right")) :] for piece in tail]
        account.lose("frames", REPEATED, sum(map(len, tail)) - sum(map(len, before + after)))
        chain[len(chain) - len(tail) :] = filter(len, [*before, part, *after])
    return [concatenated(chain) for chain in chains]


def _reaching(chain: list[Series], time: float) -> list[Series]:
    """Return the last pieces, which have frames from that time on."""
    return chain[bisect_left(chain, time, key=lambda piece: piece.times[-1]) :]


def _likeness(one: Series, other: Series) -> float:
    """Return how alike two paths are, which tells the runs apart where each is spread over several files."""
    return SequenceMatcher(None, one.source.label, other.source.label).ratio()


def _continues(chain: list[Series], part: Series, margin: float) -> bool:
    """Return whether it mostly lies beyond the chain's end, or else has the chain's own values.

    Members of an ensemble may share their first frame, so a part that starts with the chain must share its last too.
    """
    starts_later = part.times[0] > chain[0].times[0] + margin
    if starts_later and 2 * np.sum(part.times <= chain[-1].times[-1] + margin) <= len(part):
        return True
    if not starts_later and repr(part.parameters) != repr(chain[0].parameters):
        return False
    tail = concatenated(_reaching(chain, part.times[0] - margin))
    frame = 0 if starts_later else int(np.searchsorted(part.times, tail.times[-1] + margin, "right")) - 1
    at = int(np.argmin(abs(tail.times - part.times[frame])))
    names = list(part.fields)
    if abs(tail.times[at] - part.times[frame]) > margin and starts_later:  # it fills a hole
        return True
    pairs = zip(tail[at : at + 1].read(names), part[frame : frame + 1].read(names), strict=True)
    return all(
        np.allclose(one, other, 0, SAME_VALUE * np.nan_to_num(one - np.fmin.reduce(one, None)).std(), True)
        for one, other in pairs
    )
