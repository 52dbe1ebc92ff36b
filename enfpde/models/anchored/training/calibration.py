"""The error bars of a network: where its errors arise, how they grow with the lead, and how long it stays realistic."""

from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from scipy.optimize import minimize_scalar

from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.inference.ensemble.error_head import ErrorHead, ErrorNetwork
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.ensemble.fine import LEAST_NOISE, LEAST_VARIANCE
from enfpde.inference.ensemble.process import AbstractLocalProcess
from enfpde.messages.console import notice
from enfpde.models.anchored.training.hindcasts import Hindcaster, Hindcasts, Trace
from enfpde.models.anchored.training.survey import TrainingSummary, sizes
from enfpde.models.data import TrainingData

COVERAGE = 0.9  # of the interval that the error bars are calibrated on
HEAD_WIDTH = 32  # hidden units of the head that predicts the size of the error
HEAD_BATCH = 512  # points in a step of its training
HEAD_RATE = 2e-2  # its peak learning rate
HEAD_PASSES = 4  # over its examples
HEAD_STEPS = (100, 1500)  # the fewest and the most that those take
HIGHEST_POWER = 1.5  # the upper end of the search
LONG_RUN = 10  # times the measured leads, over which a forecast must stay realistic
LONG_RUN_STARTS = 2  # few, since each is long
UNREALISTIC = 2  # times the largest square size of any training frame
BALLISTIC = 2.0  # the power of the lead with which a steady bias makes a square error grow
ALL_LOST = 3.0  # −log of a share of the variance that is as good as none
STEEPEST = 16.0  # power of the lead, which single precision can still raise a lead to

Model = TypeVar("Model", bound=AbstractNetworkModel)
Variances = Float[np.ndarray, "leads channels"]


def calibrate(model: Model, data: TrainingData, survey: TrainingSummary, in_full: bool = True) -> tuple[Model, float]:
    """Return the model with its errors measured, and the MSE of its scaled forecasts of val within the horizon.

    The error head learns from forecasts of train, and val sets the size at each lead. Unless `in_full`, as after a
    trial, there is no long run.
    """
    notice("Measuring its errors on val.")
    hindcaster = Hindcaster(model, data, survey)
    errors = model.errors
    all_fine = isinstance(hindcaster.process, AbstractLocalProcess)
    train = hindcaster.hindcast("train")
    val = hindcaster.hindcast("val")
    if train is None or val is None:  # where val tells nothing, neither does a forecast
        return replace(model, errors=errors.with_growth(np.ones((2, data.sizes.channels)), all_fine)), np.inf
    if not errors.variability.size:  # with no fine scales, all that the basis misses is noise
        errors = errors._replace(noise=(_variances(val, 0, 1)[0] + LEAST_NOISE).astype(np.float32))

    head = _sharpen_on(val, _train_head(hindcaster.untrained_head, train, errors.noise), errors.noise)
    variances, on_train = (_variances(each, errors.noise, _factors_of(head, each)) for each in (val, train))
    # A short val can be easy by chance, but no model does better on new frames than on those that it learned.
    shared = min(len(variances), len(on_train))
    variances[1:shared] = np.maximum(variances[1:shared], on_train[1:shared])
    errors = errors._replace(head=head).with_growth(variances, all_fine)
    errors = _allow_for_chaos(errors, variances)
    if in_full:
        errors = _after_a_long_run(errors, hindcaster, survey)
    ahead = np.ma.masked_invalid(val.errors[:, 1 : max(data.horizon, 2)].astype(float))
    return replace(model, errors=errors), float(np.ma.filled(np.mean(ahead**2), np.inf))


def _variances(hindcasts: Hindcasts, noise: np.ndarray | float, factors: np.ndarray | float) -> Variances:
    """Return the variance at a typical point with which the 90% interval covers 90%, at each lead that has a truth."""
    needed = ((hindcasts.errors / HALF_WIDTH_90) ** 2 - noise) / (hindcasts.variability * factors)
    is_seen = np.logical_and.accumulate(np.isfinite(needed).any(axis=(0, 2)).all(axis=1))
    variances = np.ones((max(is_seen.sum(), 2), needed.shape[-1]))
    if is_seen.any():
        growth = np.nanquantile(needed[:, is_seen], COVERAGE, axis=(0, 2))
        variances[: len(growth)] = noise + np.maximum(growth, LEAST_VARIANCE)
    return variances


def _usual_growth(hindcasts: Hindcasts, noise: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
    """Return the variance beyond the noise that each error would have with a factor of one. Lead zero has NaN."""
    variances = _variances(hindcasts, noise, factors)[: hindcasts.errors.shape[1]]
    growth = np.full(hindcasts.errors.shape[1::2], np.nan)
    growth[1 : len(variances)] = variances[1:] - noise
    return (growth[:, None] * hindcasts.variability).astype(np.float32)


@jax.jit
def _quantile_loss(errors: Array, variances: Array) -> Float[Array, ""]:
    """Return the pinball loss of the log of the interval's half width, which is least if it covers 90% everywhere."""
    known = jnp.isfinite(errors + variances)
    ratios = (jnp.where(known, errors, 0) / HALF_WIDTH_90) ** 2 + LEAST_VARIANCE
    excess = jnp.log(ratios / (jnp.where(known, variances, 1) + LEAST_VARIANCE))
    return jnp.sum(known * (COVERAGE - (excess < 0)) * excess) / jnp.maximum(known.sum(), 1)


def _sharpen_on(val: Hindcasts, head: ErrorHead, noise: np.ndarray) -> ErrorHead:
    """Return the head with its factors raised to the power that suits val best, or no head if that is zero.

    The dynamics have partly learned the hardest places of train by heart, so val often asks for a power above one.
    """

    def with_power(power: float) -> ErrorHead:
        network = head.network
        weight = np.float32(power) * network.output_weight
        bias = np.float32(power) * network.output_bias
        return head._replace(network=network._replace(output_weight=weight, output_bias=bias))

    factors = _factors_of(head, val)

    def loss(power: float) -> float:
        raised = factors ** np.float32(power)
        return float(_quantile_loss(val.errors, noise + _usual_growth(val, noise, raised) * raised))

    best = minimize_scalar(loss, bounds=(0, HIGHEST_POWER), method="bounded", options={"xatol": 0.02})
    return with_power(best.x) if best.fun < loss(0) else ErrorHead.none()


def _factors_of(head: ErrorHead, hindcasts: Hindcasts) -> np.ndarray:
    return np.asarray(_factors(head, hindcasts.features, hindcasts.weights)) if head.is_trained else np.ones(())


@jax.jit
def _factors(head: ErrorHead, features: Array, weights: Array) -> Array:
    return jnp.sum(weights[..., None] * jnp.exp(head.log_factor(features)), axis=-2)


def _train_head(head: ErrorHead, hindcasts: Hindcasts, noise: np.ndarray) -> ErrorHead:
    shape = hindcasts.errors[:, 1:].shape[:3]
    parts = hindcasts.errors, _usual_growth(hindcasts, noise, 1), hindcasts.features, hindcasts.weights
    ahead = (np.broadcast_to(part, (*hindcasts.errors.shape[:3], *part.shape[3:]))[:, 1:] for part in parts)
    errors, growth, features, weights = (part.reshape(np.prod(shape), *part.shape[3:]) for part in ahead)
    features = np.nan_to_num(features, posinf=0, neginf=0)

    rng = np.random.default_rng(0)
    inputs = features.shape[-1]
    channels = errors.shape[-1]
    network = ErrorNetwork(
        hidden_weight=rng.normal(0, inputs**-0.5, (inputs, HEAD_WIDTH)).astype(np.float32),
        hidden_bias=np.zeros(HEAD_WIDTH, np.float32),
        output_weight=np.zeros((HEAD_WIDTH, channels), np.float32),
        output_bias=np.zeros(channels, np.float32),
    )
    head = head._replace(
        feature_range=np.stack([features.min(axis=(0, 1)), features.max(axis=(0, 1))]), network=network
    )
    steps = np.clip(HEAD_PASSES * len(errors) // HEAD_BATCH, *HEAD_STEPS)
    batches = rng.integers(len(errors), size=(steps, HEAD_BATCH), dtype=np.int32)
    return head._replace(network=jax.device_get(_descend(head, (errors, growth, features, weights), noise, batches)))


@jax.jit
def _descend(head: ErrorHead, examples: tuple[Array, ...], noise: Array, batches: Array) -> ErrorNetwork:
    optimiser = optax.adamw(optax.cosine_decay_schedule(HEAD_RATE, len(batches)), weight_decay=1e-2)

    def loss(network: ErrorNetwork, rows: Array) -> Array:
        errors, growth, features, weights = (part[rows] for part in examples)
        factors = _factors(head._replace(network=network), features, weights)
        return _quantile_loss(errors + 0 * growth, noise + jnp.nan_to_num(growth) * factors)

    def step(last: tuple[ErrorNetwork, optax.OptState], rows: Array) -> tuple[tuple, None]:
        network, memory = last
        updates, memory = optimiser.update(jax.grad(loss)(network, rows), memory, network)
        return (optax.apply_updates(network, updates), memory), None

    return jax.lax.scan(step, (head.network, optimiser.init(head.network)), batches)[0][0]


def _after_a_long_run(errors: ErrorModel, hindcaster: Hindcaster, survey: TrainingSummary) -> ErrorModel:
    """Return errors by which a forecast has given way to the climate before a free run stopped being realistic.

    No truth exists so far ahead, so the run is compared with the range and the spectrum of the training frames.
    """
    runs = hindcaster.run_freely(LONG_RUN_STARTS, LONG_RUN)
    is_realistic = np.ones(hindcaster.length, bool)
    for run in runs:
        anomalies = np.asarray(run.anomalies)
        is_realistic &= np.isfinite(anomalies).all(axis=(1, 2))
        # A start from val may be larger than any training frame, which is no fault of the dynamics.
        found = sizes(anomalies)
        is_realistic &= np.all(found <= UNREALISTIC * np.maximum(survey.largest, found[0]) + 1e-3, axis=(1, 2))
    if is_realistic.all():
        notice(_verdict_on_realistic(runs, LONG_RUN * (hindcaster.length - 1)))
        return errors
    failure = LONG_RUN * int(is_realistic.argmin())
    notice(f"Forecasts leave the training data's range or spectrum within {failure} frames, and fade out before then.")
    needed = np.log(1 + ALL_LOST / errors.last_lost) / np.log(max(failure / errors.last_lead, 1.01))
    return _with_power_of_at_least(errors, needed)


def _verdict_on_realistic(runs: list[Trace], frames: int) -> str:
    """Return what to tell of runs that look realistic. One that strayed does so only because it has faded."""
    strays = [LONG_RUN * int(np.argmax(run.has_strayed)) for run in runs if np.any(run.has_strayed)]
    if strays:
        return f"Forecasts can become unstable within {min(strays)} frames, and then give way to the climate."
    return f"Forecasts of {frames} frames keep the training data's range and spectrum."


def _allow_for_chaos(errors: ErrorModel, variances: Variances) -> ErrorModel:
    """Return errors that reach the climate's as soon as exponential growth would, if no bias explains their growth."""
    last = errors.last_lead
    earlier = (last + 1) // 2
    if earlier == last:
        return errors
    growth = np.log(variances[last].mean() / variances[earlier].mean())
    if growth <= BALLISTIC * np.log(last / earlier):
        return errors
    to_go = max(-np.log(errors.last_lost), 1e-3)
    saturation = last + to_go * (last - earlier) / growth
    return _with_power_of_at_least(errors, to_go / np.log(saturation / last))


def _with_power_of_at_least(errors: ErrorModel, needed: float) -> ErrorModel:
    power = np.asarray(np.clip(needed, errors.skill.power, STEEPEST), np.float32)
    return errors._replace(skill=errors.skill._replace(power=power))
