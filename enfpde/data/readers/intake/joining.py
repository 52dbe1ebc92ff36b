"""Several files make one series or several trajectories, as their times show."""

from collections import defaultdict
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from enfpde.data.readers.intake.series import Series, concatenated
from enfpde.data.readers.intake.space import same_grid
from enfpde.errors import InputError
from enfpde.geometry.grid import Grid


def joined(parts: list[Series]) -> list[Series]:
    """On one grid and one clock, with the same fields."""
    parts = _on_one_clock(_on_one_grid(parts))
    members = defaultdict(list)
    for part in parts:
        members[None if part.source.separate else part.member].append(part)
    apart = members.pop(None, [])
    merged = [_merged(each) for each in members.values()]
    _require_same_fields([*apart, *(part for each in merged for part in each)])
    return apart + [series for each in merged for series in _chained(each)]


def _on_one_grid(parts: list[Series]) -> list[Series]:
    first = parts[0]
    odd = next((part for part in parts if part.grid is not first.grid and not same_grid(first.grid, part.grid)), None)
    if odd is None:
        return parts
    if not all(part.grid.mesh and list(part.grid.axes) == list(first.grid.axes) for part in parts):
        raise InputError(f"{odd.source.label} and {first.source.label} are on different grids. Import them apart.")
    grids = list(dict.fromkeys(part.grid for part in parts))
    points, places = np.unique(np.concatenate([grid.coordinates for grid in grids]), axis=0, return_inverse=True)
    mesh = Grid(first.grid.geometry, dict(zip(first.grid.axes, points.T, strict=True)), mesh=True)
    own = dict(zip(grids, np.split(places, np.cumsum([grid.shape[0] for grid in grids])[:-1]), strict=True))
    return [part.on_mesh(mesh, own[part.grid]) for part in parts]


def _on_one_clock(parts: list[Series]) -> list[Series]:
    first = parts[0]
    for part in parts:
        if part.clock.calendar != first.clock.calendar and None in (part.clock.calendar, first.clock.calendar):
            raise InputError(f"Only one of {first.source.label} and {part.source.label} has dates. Import them apart.")
    times = np.concatenate([part.on_clock(first.clock).times for part in parts])
    clock = first.clock.suiting(times)
    return [part.on_clock(clock) for part in parts]


def _merged(parts: list[Series]) -> list[Series]:
    """Files with other fields at the same times belong together."""
    by_times: dict[bytes, list[Series]] = defaultdict(list)
    for part in parts:
        peers = by_times[part.times.tobytes()]
        at = next((at for at, peer in enumerate(peers) if not peer.fields.keys() & part.fields.keys()), None)
        if at is None:
            peers.append(part)
        else:
            peers[at] = replace(peers[at], fields=peers[at].fields | part.fields, static=peers[at].static | part.static)
    return [part for peers in by_times.values() for part in peers]


def _require_same_fields(parts: list[Series]) -> None:
    def listed(part: Series) -> list[str]:
        return sorted(
            name if unit == "1" else f"{name} ({unit})" for name, (unit, _) in (part.fields | part.static).items()
        )

    for part in parts:
        if listed(part) != listed(parts[0]):
            raise InputError(
                f"{parts[0].source.label} has {', '.join(listed(parts[0]))}, but {part.source.label} has "
                f"{', '.join(listed(part))}. Choose what they share with --var, or import them apart."
            )


def _chained(parts: list[Series]) -> list[Series]:
    chains: list[list[Series]] = []
    for part in sorted(parts, key=lambda part: part.times[0]):
        open_chains = [chain for chain in chains if _continues(chain[-1], part)]
        if not open_chains:
            chains.append([part])
            continue
        chain = max(open_chains, key=lambda chain: _likeness(chain[-1], part))
        # Where a restart repeats times, the later file counts.
        before, step = chain[-1], np.diff(part.times).min(initial=np.inf) if len(part) > 1 else 0
        chain[-1:] = [before[: int(np.searchsorted(before.times, part.times[0] - 1e-3 * step))], part]
    return [concatenated(chain) for chain in chains]


def _likeness(one: Series, other: Series) -> float:
    """Of their paths, which tells the runs apart where each is spread over several files."""
    return SequenceMatcher(None, one.source.label, other.source.label).ratio()


def _continues(before: Series, part: Series) -> bool:
    if part.times[0] <= before.times[0] or part.times[-1] <= before.times[-1]:
        return False
    if 2 * np.sum(part.times <= before.times[-1]) <= len(part):
        return True
    at, names = int(np.argmin(abs(before.times - part.times[0]))), list(part.fields)
    one, other = before[at : at + 1].read(names), part[:1].read(names)
    return bool(np.allclose(one, other, rtol=0, atol=1e-3 * np.nanstd(one), equal_nan=True))
