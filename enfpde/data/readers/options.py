"""What a user may say about data whose files do not say it, and what a run expects of the data that it is given."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import Field, field_validator

from enfpde.configuration.settings import Settings
from enfpde.data.crs import Crs, grid_mapping_named
from enfpde.data.readers.angles import with_stems
from enfpde.data.readers.codes import stated_code
from enfpde.data.readers.names import find
from enfpde.data.units import required_conversion
from enfpde.geometry.outlines import require_geometry
from enfpde.messages.options import Option

CONTEXT = 16  # values


class ImportOptions(Settings):
    variables: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    geometry: str | None = None
    cycle: tuple[Annotated[int, Field(ge=2)], ...] = ()  # in frames, with the longest first
    skip: int = Field(0, ge=0)
    select: dict[str, str] = Field(default_factory=dict)
    take: int | None = Field(None, ge=1)
    withhold: float | None = Field(None, gt=0, lt=1)
    time: str | None = None
    mask: str | None = None
    missing: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    forcing: tuple[str, ...] = ()
    vectors: tuple[tuple[str, ...], ...] = ()
    periodic: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    test_from: str | None = None
    stations: Any = Field(None, exclude=True)  # a path or a data frame, which counts among the files
    crs: str | None = None  # of x and y, in files that state none

    @cached_property
    def grid_mapping(self) -> dict[str, Any]:
        return grid_mapping_named(self.crs) if self.crs else {}

    @property
    def wanted(self) -> tuple[str, ...]:
        """All the variables to read, or none if that means every one."""
        components = (name for vector in self.vectors for name in vector)
        return self.variables and (*self.variables, *self.forcing, *self.covariates, *components)

    def lists_stations(self, path: Path) -> bool:
        return isinstance(self.stations, Path) and self.stations.resolve() == path.resolve()

    def with_stations(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the inputs and any list of stations, which is all that a command reads."""
        return [*inputs] if self.stations is None else [*inputs, self.stations]

    def is_covariate(self, name: object) -> bool:
        return bool(find(str(name), self.covariates))

    def forces(self, *names: object) -> bool:
        """Return whether --forcing names a variable by any of these names."""
        return any(find(str(name), with_stems(self.forcing)) for name in names if name)

    @field_validator("cycle", mode="before")
    @classmethod
    def _are_several(cls, cycle: Any) -> Any:
        return () if cycle is None else np.atleast_1d(cycle).tolist()

    @field_validator("cycle")
    @classmethod
    def _descend(cls, cycles: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(cycles), reverse=True))

    @field_validator("vectors", mode="before")
    @classmethod
    def _have_components(cls, vectors: Sequence[str | Sequence[str]]) -> list[list[str]]:
        split = []
        for vector in vectors:
            names = [name.strip() for name in (vector.split(",") if isinstance(vector, str) else vector)]
            if len(names) not in (2, 3) or "" in names or len(set(names)) < len(names):
                raise ValueError(f"{Option.VECTOR} takes two or three fields, as in u,v, not {','.join(names)}.")
            split.append(names)
        return split

    @field_validator("stations")
    @classmethod
    def _is_a_table(cls, stations: Any) -> Any:
        if not (stations is None or isinstance(stations, Path | pd.DataFrame)):
            raise ValueError(f"{Option.STATIONS} takes a table with the name and the position of each station.")
        return stations

    @field_validator("geometry")
    @classmethod
    def _is_known(cls, geometry: str | None) -> str | None:
        if geometry:
            require_geometry(geometry.lower())
        return geometry and geometry.lower()

    @field_validator("missing")
    @classmethod
    def _are_codes(cls, missing: tuple[str, ...]) -> tuple[str, ...]:
        for each in missing:
            stated_code(each)
        return missing


class Expected(NamedTuple):
    """The data that a run was fitted on. Input that is read for the run is held against it."""

    axes: tuple[str, ...]
    calendar: str
    units: dict[str, str]  # of axes, fields and drivers
    ranges: dict[str, tuple[float, float]]  # in which each field and covariate usually lies
    drivers: tuple[str, ...]  # the parameters, static fields and covariates
    covariates: tuple[str, ...]
    masks: tuple[str, ...]
    recalled: ImportOptions  # what was said of the training files, which holds as far as it fits
    crs: Crs | None = None
    keeps_empty_rows: bool = False

    def usual_values(self, name: str, unit: str) -> Float[np.ndarray, " values"]:
        """Return values across a field's range, in `unit`.

        A few readings alone could not show that a code stands apart.
        """
        if (field := find(name, self.ranges)) is None:
            return np.zeros(0)
        stated = required_conversion(field, unit, self.units.get(field, ""))
        return (np.linspace(*self.ranges[field], CONTEXT) - stated.offset) / stated.scale
