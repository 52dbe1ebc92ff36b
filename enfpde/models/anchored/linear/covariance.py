"""How the variance divides among modes, local detail and noise: chosen by the filter's own errors on unseen folds."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.spatial import KDTree

from enfpde.data.windows import evenly
from enfpde.geometry.kriging import LEAST_NUGGET, Kriging, Matern, Stencil
from enfpde.inference import filter
from enfpde.inference.fine import LEAST_NOISE, LEAST_VARIANCE, Fine
from enfpde.inference.model import Drivers, Scalars
from enfpde.inference.sites import Groups, Sites
from enfpde.inference.skill import Skill, level_of
from enfpde.models.anchored.linear.process import LinearProcess
from enfpde.models.anchored.linear.series import Series

SENSORS, SCORED, FRAMES = 96, 128, 32  # in a trial
DENSITIES = (6, 24, SENSORS)  # of which the last takes turns between the whole domain and a patch
LEAST_LOCAL = 1e-3  # of a point's variance
STEPS = (1.0, 1.0, 0.5)  # of the search, in each of its rounds
WORTH_A_STEP = 1e-3


class Covariance(NamedTuple):
    taper: Float[Any, " modes"]  # the share of each mode's variance that it keeps. The rest counts as local.
    correlation: Matern
    level: float = 1.0  # by which all variances are multiplied
    noise: float = 0.0  # a share of the local variance

    @classmethod
    def tuned(cls, series: Series, kriging: Kriging) -> "Covariance":
        trials, modes = _trials(series), len(series.spectra[0][0])
        extent = np.sqrt(series.places.var(axis=0).sum()) + 1e-6

        def candidate(point: np.ndarray) -> Covariance:
            length, half, height, nugget, smoothness, *stretch = point
            lengths = 0.4 * extent * np.exp(length + np.append(0, stretch) / 2)
            correlation = Matern.of(lengths, np.clip(smoothness / 2, 0, 1), LEAST_NUGGET + _logistic(1.5 * nugget - 3))
            taper = _logistic(height + 2) / (1 + (np.arange(modes) / (20 * np.exp(half))) ** 2)
            return cls(taper.astype(np.float32), correlation)

        def error(point: np.ndarray) -> float:
            misses = np.asarray(_misses(*candidate(point)[:2], trials)[0])
            by_density = np.nansum(misses.reshape(-1, len(DENSITIES), misses[0].size) ** 2, axis=(0, 2))
            return float(np.log(by_density + 1e-30).mean())

        best = candidate(_searched(error, np.zeros(4 + series.places.shape[1])))
        misses, variances = jax.device_get(_misses(best.taper, best.correlation, trials))
        ratios = np.where(variances > 1e3 * LEAST_NOISE, misses**2 / variances, np.nan)
        level = level_of(list(ratios))
        return best._with_noise(series, kriging)._replace(level=float(np.clip(level, 0.1, 10)))

    def parts(self, modes: Any, variances: Any, whole: Any) -> tuple[Any, Any, Any]:
        """The modes' spreads, and the local and the noise's variance, given the modes' own and each point's."""
        xp = whole.__array_namespace__()
        local = self.level * xp.maximum(whole - modes**2 @ (self.taper * variances), LEAST_LOCAL * whole)
        noise = self.noise * xp.median(local, axis=0) if self.noise else 0 * local[0]
        local = xp.maximum((1 - self.noise) * local, LEAST_VARIANCE)
        return xp.sqrt(self.level * self.taper * variances), local, noise + LEAST_NOISE

    def _with_noise(self, series: Series, kriging: Kriging) -> Self:
        """It is the part of the nugget that neither the nearest points nor a point's own past can tell."""
        local = np.median(self.parts(series.modes(-1), series.spectra[-1][0], series.variance)[1])
        closest = (kriging.correlation.nugget - LEAST_NUGGET) * kriging.sill.mean() / local
        lengths, smoothness, nugget = map(np.asarray, self.correlation)
        noise = _white_share(series, kriging) * float(np.clip(closest, 0, nugget - LEAST_NUGGET))
        correlation = Matern.of(lengths, float(smoothness), float((nugget - noise) / (1 - noise)))
        return self._replace(correlation=correlation, noise=noise)


class Trial(NamedTuple):
    """A few points, of which the first may be read, and some frames of a fold that the modes have not seen."""

    places: Float[ArrayLike, "points chart"]
    modes: Float[ArrayLike, "points channels modes"]
    variances: Float[ArrayLike, " modes"]
    whole: Float[ArrayLike, "points channels"]
    readings: Float[Any, "frames sensors channels"]
    truth: Float[Any, "frames points channels"]


def _trials(series: Series) -> Trial:
    rng, count, trials = np.random.default_rng(0), len(series.places), []
    size, most = min(SENSORS + SCORED, count), min(SENSORS, max(3 * count // 4, 1))
    for fold, own in enumerate(series.folds):
        frames = np.resize(evenly(own.tolist(), FRAMES), FRAMES)
        for sensors in np.ceil(np.multiply(DENSITIES, most / SENSORS)).astype(int):
            points = rng.permutation(count)[:size]
            if sensors == most and fold % 2:
                points = rng.permutation(KDTree(series.places).query(series.places[points[0]], range(1, size + 1))[1])
            values = series.frames(fold, frames, points)
            readings, truth = values[:, :most].copy(), np.where(series.known[frames][:, points], values, np.nan)
            readings[:, sensors:], truth[:, :sensors] = np.nan, np.nan
            parts = series.places[points], series.modes(fold, points), series.spectra[fold][0], series.variance[points]
            trials.append(Trial(*parts, readings, truth))
    return Trial(*(jnp.asarray(np.stack(part), np.float32) for part in zip(*trials, strict=True)))


@jax.jit
def _misses(taper: Array, correlation: Matern, trials: Trial) -> tuple[Array, Array]:
    """And the variances that the filter gives them."""

    def tried(trial: Trial) -> tuple[Array, Array]:
        spreads, local, noise = Covariance(taper, correlation).parts(trial.modes, trial.variances, trial.whole)
        no_dynamics: Any = None
        skill, fine = Skill.perfect(len(spreads) + len(noise)), Fine(trial.places, local, correlation)
        process, nothing = LinearProcess(fine, noise, no_dynamics, spreads, no_dynamics, skill), jnp.zeros(0)
        prior, ones = process.prior(Drivers(nothing, Scalars(nothing, nothing, nothing))), jnp.ones(len(local))
        stencil, count = Stencil(jnp.arange(len(local))[:, None], ones[:, None]), trial.readings.shape[1]
        everywhere = Sites(trial.places, ones, ones, trial.modes, stencil, 0 * local, None)
        sensors = jax.tree.map(lambda part: part[:count], everywhere)._replace(
            groups=Groups(*2 * [np.arange(count)[None]])
        )
        gain = filter.gain_of(process, prior, sensors, jnp.isfinite(trial.readings[0]), sensors.variance)

        def recovered(readings: Array) -> tuple[Array, Array]:
            return filter.decoded(process, filter.corrected(process, prior, sensors, readings, gain)[0], everywhere)

        mean, variance = jax.vmap(recovered)(trial.readings)
        return mean - trial.truth, variance

    return jax.lax.map(tried, trials)


def _searched(error: Callable[[np.ndarray], float], point: np.ndarray) -> np.ndarray:
    """Along one axis at a time, for as long as the error falls."""
    least = error(point)
    for size in STEPS:
        for axis in np.eye(len(point)):
            for step in (size * axis, -size * axis):
                start = point
                while abs(point + step).max() <= 5 and (trial := error(point + step)) < least - WORTH_A_STEP:
                    point, least = point + step, trial
                if point is not start:
                    break
    return point


def _white_share(series: Series, kriging: Kriging) -> float:
    """Of what a point's neighbours cannot tell, the share that its own last frames cannot either."""
    left_out = np.random.default_rng(0).permutation(len(series.places))[: min(SCORED, len(series.places) // 4)]
    later = np.flatnonzero(series.depth >= 2)
    if not (len(left_out) and len(later)):
        return 0.0
    stencil, _ = kriging.stencil(KDTree(np.delete(series.places, left_out, axis=0)), series.places[left_out])
    stencil = stencil._replace(near=np.delete(np.arange(len(series.places)), left_out)[stencil.near])
    own = series.anomalies[:, left_out] - stencil(series.anomalies.swapaxes(0, 1)).swapaxes(0, 1)
    square, first, second = (np.sum(own[later] * own[later - lag]) for lag in range(3))
    # An autoregression under white noise has its own variance where its covariances, run back to lag zero, end.
    lasting = first**2 / second if second > 0.05 * square else abs(first)
    return float(np.clip(1 - lasting / (square + 1e-30), 0, 1))


def _logistic(value: float) -> float:
    return float(0.999 / (1 + np.exp(-value)))
