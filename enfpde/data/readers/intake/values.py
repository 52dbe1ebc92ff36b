"""A variable's values on the grid, with a gap wherever the file has a stand-in for one."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import cf_xarray  # noqa: F401, which gives arrays their attribute `cf`
import numpy as np
import xarray as xr
from jaxtyping import Bool, Float
from netCDF4 import default_fillvals

from enfpde.data.readers.account import Gaps
from enfpde.data.readers.codes import Codes, blank
from enfpde.data.readers.formats import reading
from enfpde.data.readers.intake.series import Indices, Values
from enfpde.data.readers.intake.space import Space
from enfpde.data.readers.intake.staggering import Stagger
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

SAMPLE_VALUES = 2**22  # by which a field is judged, however large it is
MOST_LAYERS = 4  # an axis with more is no list of versions
OFTEN = 0.3  # a constant that has this share of the other side is a reading
BAD = re.compile(r"(?!not?_)(.*_)?(bad|fail(ed)?|missing|invalid|erroneous|rejected|no_data)(_.*)?", re.IGNORECASE)

Void = Callable[[Indices], Bool[np.ndarray, "#frames *space"]]


@dataclass(frozen=True, eq=False)
class Stored:
    """One trajectory of one variable, as its file holds it."""

    label: str
    variable: xr.Variable
    frames: Hashable | None  # its axis of time
    layers: list[Hashable]  # axes along which it has one value at most
    stagger: Stagger
    space: Space

    def __len__(self) -> int:
        return self.variable.sizes.get(self.frames, 1)

    def load(self, frames: Indices) -> Float[np.ndarray, "frames layers *faces"]:
        """Load some frames as they are stored. A variable with no time has one frame, which stands for all."""
        variable = self.variable
        layers = [dim for dim in self.layers if dim in self.variable.dims]
        if timed := self.frames in variable.dims:
            chosen = slice(frames[0], frames[-1] + 1) if np.all(np.diff(frames) == 1) else frames
            variable = variable.isel({self.frames: chosen})
        with reading(self.label), np.errstate(over="ignore"):
            values = variable.values.astype(np.float32)
        values = values.transpose(variable.get_axis_num([*[self.frames] * timed, *layers, *self.stagger.dims]))
        return values.reshape(len(frames) if timed else 1, -1, *values.shape[values.ndim - len(self.stagger.dims) :])

    def read(self, frames: Indices, screen: Callable[[np.ndarray, Gaps], None] | None = None) -> Values:
        """Read some frames on the grid. `screen` keeps stand-ins out of the values that are made of several."""
        values = self.load(frames)
        if screen and (values.shape[1] > 1 or any(self.stagger.shifts)):
            screen(values, Counter())
        if values.shape[1] > 1 and np.isfinite(values).sum(axis=1).max() > 1:
            raise InputError(f"{self.label} has several values along {self.layers[0]}. Keep one with {Option.SELECT}.")
        values = np.fmax.reduce(values, axis=1) if values.shape[1] > 1 else values[:, 0]
        return self.space.arrange(self.stagger.centred(values) if any(self.stagger.shifts) else values)

    def spread_frames(self, most: int) -> Indices:
        """Evenly, and no more than a sample holds."""
        count = min(most, len(self), max(SAMPLE_VALUES * len(self) // self.variable.size, 1))
        return np.linspace(0, len(self) - 1, count).round().astype(int)


@dataclass(frozen=True, eq=False)
class Screened:
    """Reads a field, with a gap for each stand-in."""

    stored: Stored
    codes: Codes
    voids: dict[str, Void]  # from masks and flags, by the reason that they give

    def __call__(self, frames: Indices, gaps: Gaps) -> Values:
        values = self.stored.read(frames, self._screen)
        gaps["missing in the file"] += int(np.count_nonzero(np.isnan(values)))
        self._screen(values, gaps)
        for reason, void in self.voids.items():
            blank(values, void(frames), reason, gaps)
        return values

    def _screen(self, values: np.ndarray, gaps: Gaps) -> None:
        declared_gaps(self.stored.variable, values, gaps)
        self.codes.screen(values, gaps)


def declared_gaps(variable: xr.Variable, values: np.ndarray, gaps: Gaps) -> None:
    """Make gaps in place of those of a variable's values that NetCDF calls missing, and xarray leaves."""
    attrs = variable.attrs
    encoding = variable.encoding
    kind = np.dtype(encoding.get("dtype", variable.dtype))
    scale = np.ravel(encoding.get("scale_factor", 1.0))[0]
    offset = np.ravel(encoding.get("add_offset", 0.0))[0]

    def between(low: float, high: float, packed: bool) -> Bool[np.ndarray, "..."]:
        if packed:
            margin = 0.5 * (kind.kind in "iu")
            low, high = sorted([(low - margin) * scale + offset, (high + margin) * scale + offset])
        with np.errstate(over="ignore"):
            return (values >= values.dtype.type(low)) & (values <= values.dtype.type(high))

    if kind.kind in "iu" and kind.itemsize > 1 and "dtype" in encoding and encoding.get("_FillValue") is None:
        fill = float(default_fillvals[kind.str[1:]])
        blank(values, between(fill, fill, packed=True), "NetCDF's default fill value", gaps)
    stated = dict(zip(("valid_min", "valid_max"), np.ravel(attrs.get("valid_range", [])), strict=False))
    stated |= {key: np.ravel(attrs[key])[0] for key in ("valid_min", "valid_max") if key in attrs}
    if limits := {key: limit for key, limit in stated.items() if isinstance(limit, np.number)}:
        # They are packed as the values are, unless their type says otherwise.
        packed = kind.kind == "f" or all(isinstance(limit, np.integer) for limit in limits.values())
        wrap = 256**kind.itemsize * (str(encoding.get("_Unsigned")).lower() == "true")
        low, high = (float(limits.get(key, end)) for key, end in (("valid_min", -np.inf), ("valid_max", np.inf)))
        blank(values, ~between(low, high + wrap * (high < 0), packed), "outside the valid range", gaps)


def flag_says_bad(attrs: Mapping[Hashable, Any], flags: Float[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
    """Mark the values that a CF flag calls bad. A flag that states no meanings marks none."""
    meanings = str(attrs.get("flag_meanings", "")).split()
    bad = np.zeros(flags.shape, bool)
    numbers = {key: np.ravel(attrs[key]) for key in ("flag_values", "flag_masks") if key in attrs}
    if numbers and all(each.dtype.kind in "fiu" and len(each) == len(meanings) for each in numbers.values()):
        stated = {key: each.astype(int) for key, each in numbers.items()} | {"flag_meanings": " ".join(meanings)}
        array = xr.DataArray(np.nan_to_num(flags).astype(int), attrs=stated)
        for meaning in filter(BAD.fullmatch, meanings):
            bad |= (array.cf == meaning).values
    return bad & np.isfinite(flags)


def flagged(flags: Stored, frames: Indices) -> Bool[np.ndarray, "#frames *space"]:
    return flag_says_bad(flags.variable.attrs, flags.read(frames))


def masked(mask: Stored, values: Values, frames: Indices, stated: bool) -> Void | None:
    """Return the side of a mask on which a field's `values` in those `frames` are one constant, while the others vary.

    Files disagree on whether 1 is land or sea, and a mask of land voids an ocean's field but not the air's. One that is
    `stated` voids its zeros, if the field does not show the side.
    """

    def is_zero(frames: Indices) -> Bool[np.ndarray, "#frames *space"]:
        return np.nan_to_num(mask.read(frames)) == 0

    zero = np.broadcast_to(is_zero(frames), values.shape)
    at_zero, elsewhere = (values[side & np.isfinite(values)] for side in (zero, ~zero))
    if _stands_in(elsewhere, at_zero) and not zero.all():
        return lambda frames: ~is_zero(frames)
    return is_zero if stated or (_stands_in(at_zero, elsewhere) and zero.any()) else None


def _stands_in(void: Float[np.ndarray, " void"], live: Float[np.ndarray, " live"]) -> bool:
    """Return whether one side of a mask holds a stand-in.

    A constant that the other side often has too, such as no rain, is none.
    """
    return len(np.unique(void)) <= 1 < len(np.unique(live)) and bool(np.mean(np.isin(live, void[:1])) < OFTEN)


def never_overlap(variable: xr.Variable, frames: Hashable | None, layers: list[Hashable]) -> bool:
    """Return whether the layers are parts of one field, as ERA5's final and provisional values are, by a few frames."""
    if prod(variable.sizes[dim] for dim in layers) > MOST_LAYERS:
        return False
    length = variable.sizes.get(frames, 1)
    some = variable.isel({frames: sorted({0, length // 2, length - 1})}, missing_dims="ignore")
    return some.size <= 8 * SAMPLE_VALUES and int(some.notnull().sum(layers).max()) == 1
