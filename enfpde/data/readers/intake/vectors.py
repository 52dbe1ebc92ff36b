"""Which fields are the components of a vector: as the user says, or else the files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from enfpde.data.readers.intake.series import Field, Series
from enfpde.data.readers.names import find
from enfpde.geometry.vectors import Vector
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option

ALONG = {  # what a file may call the direction of each axis. A colatitude runs south.
    "x": ("x", "eastward"),
    "y": ("y", "northward"),
    "z": ("z",),
    "lon": ("eastward", "phi"),
    "lat": ("northward", "theta"),
    "r": ("r",),
}


def vectors_of(series: Series, stated: Sequence[Vector]) -> tuple[Vector, ...]:
    fields = {name: field for name, field in series.fields.items() if not field.is_forcing}
    vectors = [_check(vector, fields, len(series.grid.axes) + series.grid.curved) for vector in stated]
    taken = [name for vector in vectors for name in vector]
    for name in taken:
        if taken.count(name) > 1:
            raise InputError(f"{name} is a component of two vectors. Name it in one {Option.VECTOR}.")
    return *vectors, *_infer({name: field for name, field in fields.items() if name not in taken}, series)


def _check(vector: Vector, fields: dict[str, Field], axes: int) -> Vector:
    for name in vector:
        if not find(name, fields):
            raise unknown(f"field for {Option.VECTOR}", name, fields)
    names = tuple(str(find(name, fields)) for name in vector)
    if len(names) > axes:
        raise InputError(f"{Option.VECTOR.given(','.join(vector))} has more components than the data has axes.")
    if len(units := {fields[name].unit for name in names} - {""}) > 1:
        raise InputError(f"The components {', '.join(names)} are in {' and '.join(sorted(units))}. Use one unit.")
    return names


def _infer(fields: dict[str, Field], series: Series) -> Iterator[Vector]:
    """Yield the vectors that the fields' attributes state.

    Winds at several heights share their standard names, and pair off in the order of their own.
    """
    families: defaultdict[tuple[str, str], defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, field in sorted(fields.items()):
        if not field.component:
            continue
        family, direction = field.component
        signed = f"-{name}" if direction == "theta" else name  # since the colatitude grows to the south
        for axis in series.grid.axes:
            if direction in ALONG[axis]:
                families[family, field.unit][axis].append(signed)
    for along in families.values():
        axes = list(series.grid.axes)[: len(along)]
        counts = {len(names) for names in along.values()}
        if len(axes) > 1 and set(axes) == set(along) and len(counts) == 1:
            yield from zip(*(along[axis] for axis in axes), strict=True)
