"""Panels that show a field on its grid."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from enfpde.geometry.flat_map import FlatMap, flattened
from enfpde.geometry.grid import Grid


class View(FlatMap):
    def figure(self, rows: int, columns: int, title: str, size: float = 1.0) -> tuple[Figure, Any]:
        """With a table of panels."""
        shape = np.clip(np.ptp(self.x) / np.ptp(self.y) / self.aspect, 0.5, 2.5)
        width, height = (3.0, 1.7) if self.projection else (2.2 * shape**0.5, 2.2 / shape**0.5)
        figure = Figure(
            figsize=(max(size * width * columns + 1.6, 6), size * height * rows + 0.8), layout="constrained"
        )
        figure.suptitle(f"{title}\n{self.caption}", parse_math=False, fontsize="medium")
        return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw={"projection": self.projection})

    def draw(self, panel: Any, values: Float[np.ndarray, " points"], **colours: Any) -> Any:
        panel.set(xticks=[], yticks=[], frame_on=False)
        if self.projection is None:
            panel.set_aspect(self.aspect)
        if self.points.ndim == 2:
            return panel.pcolormesh(self.x, self.y, values[self.points], **colours)
        return panel.scatter(self.x, self.y, min(2e4 / len(self.x), 30), values[self.points], lw=0, **colours)


def view_of(grid: Grid) -> View:
    return View(*flattened(grid))
