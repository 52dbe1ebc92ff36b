"""Readings at several times: an extended Kalman filter forward, and Rauch, Tung and Striebel's smoother back."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, inv

from enfpde.models.anchored.gaussian import Gaussian, Posterior
from enfpde.models.anchored.linear import Ensemble, Square, States
from enfpde.models.anchored.space import Evidence

Advance = Callable[[States, float, float], States]  # from a time to a later one


class Link(NamedTuple):
    """From one moment to the next."""

    before: Ensemble
    after: Ensemble  # forecast from `before`, with errors of the size that the dynamics make
    gain: Square  # turns a correction of `after` into one of `before`


def smooth(
    prior: Gaussian,
    slip: Square,
    evidence: Iterable[tuple[float, Evidence]],
    advance: Advance,
    members: int,
) -> list[Ensemble]:
    """`slip` is the covariance of the dynamics' error over a frame."""
    rng = np.random.default_rng(0)  # a forecast repeats exactly

    def noise() -> States:
        return rng.normal(size=(members, len(prior.mean)))

    def around(departures: States) -> Ensemble:
        return np.pad(departures, ((1, 0), (0, 0)))

    def ensemble(posterior: Posterior) -> Ensemble:
        return posterior.mean + around(posterior.departures(noise()))

    snapshots, links = iter(evidence), []
    time, first = next(snapshots)
    posterior = prior.given(first)
    for later, seen in snapshots:
        # A step of one standard deviation along each direction stands in for the Jacobian.
        before, steps = ensemble(posterior), posterior.departures(np.eye(len(prior.mean)))
        after, stepped = np.split(advance(np.vstack([before, before[0] + steps]), time, later), [len(before)])
        responses, error = (stepped - after[0]).astype(float), (later - time) * slip.astype(float)
        precision = inv(responses.T @ responses + error)
        gain = (precision @ responses.T @ steps).astype(np.float32)
        links.append(Link(before, after + around(noise() @ cholesky(error)), gain))
        time, posterior = later, prior._replace(mean=after[0], precision=precision).given(seen)

    smoothed = [ensemble(posterior)]
    for link in reversed(links):
        smoothed.append(link.before + (smoothed[-1] - link.after) @ link.gain)
    return smoothed[::-1]
