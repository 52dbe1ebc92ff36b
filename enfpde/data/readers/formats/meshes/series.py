"""The snapshots of a mesh as a source, whose values are read from their files again when they are needed."""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float

from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.meshes.snapshot import Places, Snapshot
from enfpde.data.readers.formats.source import ON_REQUEST, ORIGIN, Key, Source, components, unread
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

BOOKKEEPING = re.compile(
    r"vtk.*|gmsh:.*|(global|pedigree)?_?(node|point|cell|element|block|object|process|patch)_?ids?", re.IGNORECASE
)
VALID_POINTS = "vtkValidPointMask"  # which is zero where VTK's resampling found no value, and wrote 0
CACHED_BYTES = 2**27  # of snapshots, so that a file is not parsed again for each field


class Frame(NamedTuple):
    time: float | None  # as a collection states it
    load: Callable[[Inventory], Snapshot]


# A series is read a field at a time, while a file gives all its fields at once.
_RECENT: OrderedDict[Frame, dict[str, np.ndarray]] = OrderedDict()


def source_of(path: Path, frames: Sequence[Frame], inventory: Inventory) -> Source:
    """Return a series on one mesh. Each frame is opened, so that an array which only some have is found too."""
    if not frames:
        raise InputError(f"{path} holds no mesh.")
    first = frames[0].load(inventory)
    entries = {}
    frames_with = defaultdict(list)
    left_out: dict[str, str] = {}
    notes: dict[str, None] = {}
    for frame in frames:
        snapshot = first if frame is frames[0] else frame.load(inventory)
        if not snapshot.places.is_same(first.places):
            raise InputError(f"The mesh of {path} changes in time. Resample it on one mesh.")
        _remember(frame, snapshot.arrays)
        for name, values in snapshot.arrays.items():
            entries[name] = values.shape[-1]
            frames_with[name].append(frame)
        left_out |= snapshot.left_out
        left_out |= {name: "it changes in time" for name in snapshot.numbers if _differs(name, snapshot, first)}
        notes |= dict.fromkeys(snapshot.notes)

    times = [first.time if frame.time is None else frame.time for frame in frames]
    places = first.places
    variables = {name: xr.Variable((), number) for name, number in first.numbers.items() if name not in left_out}
    for name, count in entries.items():
        if BOOKKEEPING.fullmatch(name) and name != VALID_POINTS:
            left_out[name] = "the mesh's own bookkeeping"
            continue
        # An array that is written once beside a series of others, such as a coefficient, holds at all times.
        is_fixed = times == [None] or (len(frames_with[name]) == 1 and len(frames) > 2)
        own = frames_with[name] if is_fixed else frames
        shape = len(own), *places.sizes.values(), count
        variable = unread(["time", *places.sizes, "entry"], shape, partial(_read, own, name, shape), family=name)
        variable.encoding[ORIGIN] = name
        if name == VALID_POINTS:
            variable.attrs |= {"flag_values": np.array([0, 1]), "flag_meanings": "invalid valid"}
        elif VALID_POINTS in entries:
            variable.attrs["ancillary_variables"] = VALID_POINTS
        stem = f"{name}_" if name in (*places.coordinates, "time") else name
        variables |= _fields_in(stem, variable.isel(time=0) if is_fixed else variable, places)
    coordinates = places.coordinates | ({} if times == [None] else {"time": xr.Variable("time", times)})
    source = Source(str(path), xr.Dataset(variables, coordinates), notes=list(notes), left_out=left_out)
    return replace(source, cells=places.cells, is_snapshot=times == [None])


def _differs(name: str, snapshot: Snapshot, first: Snapshot) -> bool:
    return snapshot.numbers[name] != first.numbers.get(name)


def _fields_in(name: str, variable: xr.Variable, places: Places) -> dict[str, xr.Variable]:
    """Return a field for each entry of an array. A vector's entries are named for the axes."""
    count = variable.sizes["entry"]
    axes = list(places.coordinates)
    if count == 1:
        return {name: variable.isel(entry=0)}
    if count not in (len(axes), 3):
        return components(name, variable, {"entry": map(str, range(count))})
    directions = axes if count == len(axes) else ["x", "y", "z"]
    fields = components(name, variable, {"entry": directions})
    for axis in set(directions) - set(axes):
        across = fields[f"{name}_{axis}"]
        across.attrs = {key: value for key, value in across.attrs.items() if key not in ("family", "component")}
        across.attrs[ON_REQUEST] = f"the mesh is flat along {axis}. To keep it, name it with {Option.VAR}"
    return fields


def _read(frames: Sequence[Frame], name: str, shape: tuple[int, ...], key: Key) -> Float[np.ndarray, "..."]:
    absent = np.broadcast_to(np.float32(np.nan), shape[1:])
    numbers = np.arange(len(frames))[key[0]]
    values = [_arrays_of(frames[number]).get(name, absent)[key[1:]] for number in np.atleast_1d(numbers)]
    return np.array(values) if numbers.ndim else values[0]


def _arrays_of(frame: Frame) -> dict[str, np.ndarray]:
    if frame not in _RECENT:
        _remember(frame, frame.load(Inventory("a frame that has been accounted for")).arrays)
    return _RECENT[frame]


def _remember(frame: Frame, arrays: dict[str, np.ndarray]) -> None:
    _RECENT[frame] = arrays
    # The frames of one input are of much the same size.
    room = max(CACHED_BYTES // max(sum(values.nbytes for values in arrays.values()), 1), 1)
    while len(_RECENT) > room:
        _RECENT.popitem(last=False)
