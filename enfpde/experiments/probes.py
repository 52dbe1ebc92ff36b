"""What an experiment may measure of a run beside its errors."""

import time
from collections.abc import Callable
from itertools import islice
from statistics import median
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from enfpde.data.sparsity import observe
from enfpde.models.paper.latents import Latents
from enfpde.stages.evaluate.evaluation import Evaluation

TIMED_WINDOWS = 7  # whose forecasts are timed
TRAJECTORIES = 16  # as many as one picture can tell apart

Contexts = Float[np.ndarray, "trajectories frames context"]


def parameters(evaluation: Evaluation) -> int:
    return sum(map(np.size, jax.tree.leaves(evaluation.fitted.forecaster.model.learned)))


def timings(evaluation: Evaluation) -> dict[str, float]:
    """Medians, once compiled, from a whole first frame. A forecast encodes, and gives all frames with no error bars."""
    forecaster = evaluation.fitted.forecaster.means_only()
    cases = list(islice(evaluation.cases.of("test", 1.0), TIMED_WINDOWS))
    at = evaluation.dataset.layout.grid.coordinates

    def milliseconds(work: Callable[..., Any]) -> float:
        spans = []
        for observations, leads, *_ in [cases[-1], *cases]:
            start = time.perf_counter()
            jax.block_until_ready(work(observations, leads))
            spans.append(time.perf_counter() - start)
        return 1000 * median(spans[1:])

    return {
        "encoding_milliseconds": milliseconds(lambda observations, _: forecaster.state_of(observations)),
        "forecast_milliseconds": milliseconds(lambda observations, leads: forecaster.forecast(observations, leads, at)),
    }


def mean_contexts(evaluation: Evaluation) -> Contexts | None:
    """Return the mean context of val's frames within the horizon, each encoded alone.

    Only the paper's model has contexts.
    """
    dataset = evaluation.dataset
    forecaster = evaluation.fitted.forecaster
    means = []
    for window in dataset.windows("val", dataset.horizon).spread(TRAJECTORIES):
        split = dataset.splits["val"]
        states = [forecaster.state_of(observe(split, window, frame, 1.0)) for frame in split.read_window(window)]
        if not isinstance(states[0], Latents):
            return None
        means.append([np.mean(state.contexts, axis=0) for state in states])
    return np.array(means)


def disorder(contexts: Contexts) -> float:
    """Return how many frames apart a context and its nearest in another trajectory are, on average."""
    trajectory, frame = np.indices(contexts.shape[:2]).reshape(2, -1)
    flat = contexts.reshape(len(frame), -1)
    distances = np.where(trajectory[:, None] == trajectory, np.inf, cdist(flat, flat))
    return float(np.mean(abs(frame - frame[distances.argmin(axis=1)])))
