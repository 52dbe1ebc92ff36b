"""What `fill` writes for each variable of its input, in the units that the input has."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.data.readers import angles
from enfpde.data.readers.names import STD, find, split_unit
from enfpde.data.units import required_conversion
from enfpde.messages.errors import InputError
from enfpde.models.fitted_run import FittedRun

FILLED = "_filled"  # after a variable's name: whether its value is the model's

Values = Float[np.ndarray, "*rows fields"]


class FilledColumn(NamedTuple):
    fields: list[int]  # of the run, that it is made of
    mean: Float[np.ndarray, "*rows"]
    std: Float[np.ndarray, "*rows"]


def columns_for(
    fitted: FittedRun, units: Mapping[str, str], names: Iterable[str], mean: Values, std: Values
) -> dict[str, FilledColumn]:
    """Return the answers for those of the `names` that are fields of the run, or directions made of two fields."""
    fields = list(fitted.run.dataset["fields"])
    columns = {}
    for name in names:
        if own := find(name, fields):
            index = fields.index(own)
            convert = required_conversion(name, fitted.run.units[own], units.get(name, ""))
            columns[name] = FilledColumn([index], convert(mean[..., index]), convert.scale * std[..., index])
        elif all(parts := [find(name + part, fields) for part in angles.COMPONENTS]):
            indices = [fields.index(str(part)) for part in parts]
            sine, cosine = np.moveaxis(mean[..., indices], -1, 0)
            unit = units.get(name) or "degrees"
            spread = np.sqrt(np.mean(std[..., indices] ** 2, axis=-1))
            columns[name] = FilledColumn(
                indices, angles.direction(unit, sine, cosine), angles.direction(unit, spread, np.hypot(sine, cosine))
            )
    return columns


def require_free_names(filled: Iterable[str], taken: Collection[str]) -> None:
    names = {split_unit(title)[0] for title in taken}
    for name in (split_unit(title)[0] + suffix for title in filled for suffix in (STD, FILLED)):
        if name in names:
            raise InputError(f"The input has {name} already, which `fill` would write over. Rename or remove it.")
