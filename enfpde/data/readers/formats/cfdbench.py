"""CFDBench's folders of cases, with its one-step task and its split."""

import json
import random
from collections.abc import Iterator
from math import floor
from pathlib import Path

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float

from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.source import Source, unread
from enfpde.messages.errors import InputError

SUBSETS = ("prop", "bc", "geo")
CYLINDER_STRIDE = 100  # the benchmark takes every hundredth frame of that flow
STEADY = 1e-3  # the mean change of speed at which a case ends
BARRIER_START = 0.5  # metres from the inlet to the dam's barrier
SAVED_FRAMES = "saved frames"
SPACINGS = ("dx", "dy")


def find_cases(folder: Path) -> list[Path]:
    """Return the folders of the cases, in the order from which the benchmark draws its split."""
    places = [folder / subset for subset in SUBSETS] + [folder]
    cases = [sorted((file.parent for file in place.glob("case*/case.json")), key=_number) for place in places]
    return [folder] if (folder / "case.json").exists() else [case for each in cases for case in each]


def read_cfdbench(folder: Path, inventory: Inventory) -> list[Source]:
    cases = find_cases(folder)
    random.Random(0).shuffle(cases)
    # The benchmark rounds the cavity's counts to the nearest, and the other flows' down.
    whole = round if "vel_top" in _parameters(cases[0] / "case.json") else floor
    train = whole(0.8 * len(cases))
    val = whole(0.1 * len(cases))
    splits = ["train"] * train + ["val"] * val + ["test"] * (len(cases) - train - val)
    return [
        source
        for case, split in zip(cases, splits, strict=True)
        for source in _read_case(case, split if len(cases) > 1 else None, inventory)
    ]


def _read_case(case: Path, split: str | None, inventory: Inventory) -> Iterator[Source]:
    parameters = _parameters(case / "case.json")
    saved, *shape = np.load(case / "u.npy", mmap_mode="r").shape
    # The cases differ in size but share their arrays' shape, so they are all laid on the unit square.
    space = {axis: (np.arange(size) + 0.5) / size for axis, size in zip("yx", shape, strict=True)}
    obstacle = _obstacle(parameters, *np.meshgrid(space["x"], space["y"]))
    # The benchmark's loader masks the cylinder, but none of the dam's barrier, whose values therefore count.
    masked = obstacle & ("radius" in parameters)
    stride = CYLINDER_STRIDE if "radius" in parameters else 1
    inventory.count(SAVED_FRAMES, saved)
    inventory.list_arrays(arrays := sorted(path.stem for path in case.glob("*.npy")))
    frames = saved
    notes = []
    if "barrier_height" not in parameters:
        frames = _until_steady(case, stride)
        notes.append(f"A case ends where its mean change of speed falls below {STEADY:g}.")
    inventory.lose(SAVED_FRAMES, "the flow has become steady", saved - frames)

    def velocity(name: str) -> xr.Variable:
        def read(key: tuple) -> np.ndarray:
            return np.where(masked[key[1:]], np.nan, np.load(case / f"{name}.npy", mmap_mode="r")[:frames][key])

        return unread(["time", "y", "x"], (frames, *shape), read)

    static = {"obstacle": (("y", "x"), obstacle.astype(np.float32))} if _has_obstacle(parameters) else {}
    left_out = {name: "the spacing of the grid" for name in SPACINGS if name in parameters}
    physical = {name: value for name, value in parameters.items() if name not in left_out}
    data = xr.Dataset({"u": velocity("u"), "v": velocity("v"), **static, **physical}, space)
    left_out |= {name: "it is no part of CFDBench's layout" for name in arrays if name not in data}
    data = data.assign_coords(time=np.arange(frames) / stride)
    for offset in range(min(stride, frames)):
        strided = data.isel(time=slice(offset, None, stride))
        if strided.sizes["time"] < 2:
            inventory.lose(SAVED_FRAMES, "no other lies a step of the benchmark away", 1)
            continue
        inventory.keep(SAVED_FRAMES, strided.sizes["time"])
        yield Source(str(case), strided, (), split, separate=True, window=2, notes=notes, left_out=left_out)


def _parameters(path: Path) -> dict[str, float]:
    try:
        stated = json.loads(path.read_bytes())
        return {name: float(value) for name, value in sorted(stated.items())}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} must be a JSON object of numbers ({error}).") from None


def _has_obstacle(parameters: dict[str, float]) -> bool:
    return "radius" in parameters or "barrier_height" in parameters


def _obstacle(
    case: dict[str, float], x: Float[np.ndarray, "y x"], y: Float[np.ndarray, "y x"]
) -> Bool[np.ndarray, "y x"]:
    if "radius" in case:
        x, y = (
            case[f"{axis}_min"] * (1 - at) + case[f"{axis}_max"] * at for axis, at in zip("xy", (x, y), strict=True)
        )
        return np.hypot(x, y) <= case["radius"]
    if "barrier_height" in case:
        along = x * case["width"] - BARRIER_START
        return (along >= 0) & (along < case["barrier_width"]) & (y * case["height"] < case["barrier_height"])
    return np.zeros(x.shape, bool)


def _until_steady(case: Path, stride: int) -> int:
    speed = np.hypot(np.load(case / "u.npy"), np.load(case / "v.npy"))
    steady = np.flatnonzero(abs(speed[stride:] - speed[:-stride]).mean((1, 2)) < STEADY)
    return int(steady[0]) + stride if len(steady) else len(speed)


def _number(case: Path) -> tuple[int, str]:
    return len(case.name), case.name
