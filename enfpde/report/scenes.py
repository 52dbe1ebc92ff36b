"""What a picture shows of a run's fields."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from enfpde.data.observations import Frames
from enfpde.geometry.vectors import components_of
from enfpde.inference.forecast import Forecast
from enfpde.report.figures import MapLayer
from enfpde.report.views import View
from enfpde.workspace.runs import Run


def arrows_of(run: Run, frames: Frames) -> dict[str, Float[np.ndarray, "2 frames points"]]:
    """Return the first two components of each vector, under the names of both."""
    fields = list(run.dataset["fields"])
    found = dict[str, np.ndarray]()
    for vector in run.dataset["vectors"]:
        names = components_of(vector)[:2]
        signed = [frames[..., fields.index(name)] * (1 if name in vector else -1) for name in names]
        found |= dict.fromkeys(names, np.array(signed))
    return found


def comparison(truth: Frames, at_truth: Frames, own: View, forecast: Forecast, view: View) -> Iterator[list[MapLayer]]:
    """Yield the truth, forecast, error and spread of each field.

    The `forecast` lies on `view`, and the rest on `own`.
    """
    true_arrows = arrows_of(view.run, truth)
    arrows = arrows_of(view.run, forecast.mean)
    void = (
        np.isnan(truth).all(axis=0) & (view.grid is own.grid)
        if truth.shape == forecast.mean.shape
        else np.zeros(1, bool)
    )
    means = np.where(void, np.nan, forecast.mean)
    for index, (name, unit) in enumerate(view.run.dataset["fields"].items()):
        true = truth[..., index]
        mean = means[..., index]
        shared = np.append(own.shown(true), view.shown(mean))
        layers = [
            MapLayer(f"{name}, truth", unit, "mean", true, true_arrows.get(name), own, shared),
            MapLayer(f"{name}, forecast", unit, "mean", mean, arrows.get(name), None, shared),
            MapLayer("error", unit, "error", at_truth[..., index] - true, None, own),
        ]
        spread = (
            []
            if forecast.std is None
            else [MapLayer("standard deviation", unit, "std", forecast.std[..., index] + 0 * mean)]
        )
        yield layers + spread
