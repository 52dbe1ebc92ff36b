"""What a dataset holds, in a few lines."""

from collections.abc import Iterator

from enfpde.data.dataset import Dataset


def summary(dataset: Dataset) -> Iterator[tuple[str, str]]:
    layout = dataset.layout
    grid, clock = layout.grid, layout.clock
    yield "geometry", f"{grid.title}, with symmetry {dataset.symmetry}"
    ranges = ", ".join(f"{axis} {nodes.min():g} to {nodes.max():g}" for axis, nodes in grid.axes.items())
    yield "points", f"{' x '.join(map(str, grid.shape))}{' scattered' * grid.mesh}: {ranges}"
    if dataset.withheld.any():
        yield "withheld", f"{dataset.withheld.sum()} points, which only test has values at"
    yield "fields", ", ".join(name if unit == "1" else f"{name} ({unit})" for name, unit in layout.fields.items())
    for kind, names in (("static", layout.static), ("parameters", layout.parameters)):
        if names:
            yield kind, ", ".join(names)
    unit = "" if clock.time_unit == "1" else f" {clock.time_unit}"
    dates = f"counted from {clock.epoch} in the {clock.calendar} calendar" if clock.epoch else "with no dates"
    yield "time", f"a frame every {layout.frame_interval:.6g}{unit}, {dates}"
    if cycle := dataset.settings.get("cycle"):
        yield "cycle", f"{cycle['phases']} frames, or {cycle['period']:.6g}{unit}"
    for name, split in dataset.splits.items():
        frames = sum(len(split.times(index)) for index in range(len(split)))
        yield name, f"{frames} frames in {len(split)} {'trajectory' if len(split) == 1 else 'trajectories'}"
    yield "window", f"{dataset.window} frames"
