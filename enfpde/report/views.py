"""Panels that show a field on its grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from enfpde.geometry.flat_map import BLANK, FlatMap, flattened
from enfpde.geometry.grid import Grid


class View(FlatMap):
    @property
    def is_line(self) -> bool:
        """Whether all its frames share one panel, as the rows of a diagram."""
        return not self.y.size

    def figure(self, rows: int, labels: Sequence[str], title: str, size: float = 1.0) -> tuple[Figure, Any]:
        """With a table of panels, headed by the labels of the frames."""
        shape = 2.5 if self.is_line else np.clip(np.ptp(self.x) / np.ptp(self.y) / self.aspect, 0.5, 2.5)
        width, height = (3.0, 1.7) if self.projection else (2.2 * shape**0.5, 2.2 / shape**0.5)
        if self.is_line and len(labels) > 1:
            labels = [f"from {labels[0]} at the bottom to {labels[-1]} at the top".replace("\n", ", ")]
        figure = Figure(
            figsize=(max(size * width * len(labels) + 1.6, 6), size * height * rows + 0.8), layout="constrained"
        )
        figure.suptitle(f"{title}\n{self.caption}", parse_math=False, fontsize="medium")
        panels = figure.subplots(rows, len(labels), squeeze=False, subplot_kw={"projection": self.projection})
        for panel, label in zip(panels[0], labels, strict=True):
            panel.set_title(label, parse_math=False, fontsize="medium")
        return figure, panels

    def shown(self, frames: Float[np.ndarray, "*frames points"]) -> Float[np.ndarray, "..."]:
        return np.where(self.points == BLANK, np.nan, frames[..., self.points])

    def draw(self, panels: Any, frames: Float[np.ndarray, "frames points"], **colours: Any) -> Any:
        """In a row of panels. It returns what a colour bar needs."""
        for panel in panels:
            panel.set(xticks=[], yticks=[], frame_on=False)
        if self.is_line:
            edges = np.concatenate([self.x[:1], (self.x[1:] + self.x[:-1]) / 2, self.x[-1:]])
            return panels[0].pcolormesh(edges, np.arange(len(frames) + 1), self.shown(frames), **colours)
        for panel, values in zip(panels, self.shown(frames), strict=True):
            if self.projection is None:
                panel.set_aspect(self.aspect)
            if self.points.ndim == 2:
                drawn = panel.pcolormesh(self.x, self.y, values, **colours)
            else:
                drawn = panel.scatter(self.x, self.y, min(2e4 / len(self.x), 30), values, lw=0, **colours)
        return drawn


def view_of(grid: Grid) -> View:
    return View(*flattened(grid))
