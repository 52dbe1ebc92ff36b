"""Fitting the residual's covariance by gradient ascent on the likelihood of small blocks of readings.

The cost does not grow with the record. All of it runs in double precision.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from enfpde.inference.algebra import cholesky, namespace, solve_lower
from enfpde.inference.censoring import gaussian_equivalents
from enfpde.inference.covariance import GROUP_ENDS, Covariance, Oscillations, Points, Terms

LEARNING_RATE = 0.1  # at its peak
PAIRS = 55_000  # of readings, in the blocks of one step
PRIOR_WIDTH = 3.0  # of a Gaussian prior on every parameter about its start, which decides only where the data cannot
LEAST_NOISE = 1e-10  # the variance of the soundest sensor
# The ascent is optimised even in a process that has asked for quick compiling. The widest vectors gain a sixth.
OPTIMISED = {
    "xla_backend_optimization_level": 3,
    "xla_llvm_disable_expensive_passes": False,
    "xla_cpu_prefer_vector_width": 512,
}


class Parameters(NamedTuple):
    """The covariance in terms that may take any value, and that move at about the same pace."""

    log_lengths: Float[Any, " terms"]
    stretch: Float[Any, "terms chart chart"]  # logs of the axes' own lengths on the diagonal, and shears below it
    velocity: Float[Any, "terms+1 chart"]  # each term's own, and last the one that all share
    spin: Float[Any, "terms+1 circles"]
    log_memory: Float[Any, " terms"]
    frequency: Float[Any, " terms"]
    smoothness: Float[Any, "terms 3"]  # logits: two in space, and one in time
    log_sizes: Float[Any, "terms fields"]
    mixing: Float[Any, "terms fields fields"]  # below the diagonal, how far each field follows the ones before it
    spread_power: Float[Any, " terms+1"]  # the last is the noise's
    log_noise: Float[Any, " fields"]
    log_offset: Float[Any, " fields"]
    taper: Float[Any, "2"]  # logs of the share of its variance that the first mode keeps, and of the mode at half that
    log_pattern_memory: Float[Any, " groups"]
    log_covariate_rates: Float[Any, "terms covariates"]
    log_covariate_slopes: Float[Any, "terms covariates"]

    @classmethod
    def initial(cls, setting: "FixedParameters") -> Self:
        """Start with a large, a middle and a small scale, and one term that lasts."""
        circles, chart, _ = setting.rotations.shape
        fields = len(setting.fixed_noise)
        extent = setting.extent
        spacing = setting.spacing
        return cls(
            log_lengths=np.log([0.7 * extent, 0.6 * np.sqrt(extent * spacing), 0.6 * spacing, 0.5 * extent]),
            stretch=np.zeros((4, chart, chart)),
            velocity=np.zeros((5, chart)),
            spin=np.zeros((5, circles)),
            log_memory=np.log([10.0, 5.0, 2.0, 200.0]),
            frequency=np.array([0.5, 0.3, 0.1, 0.01]),  # at zero there would be no gradient
            smoothness=np.tile([1.0, -1.0, -1.0], (4, 1)),
            log_sizes=np.log([[0.7], [0.5], [0.2], [0.2]]) * np.ones(fields),
            mixing=np.zeros((4, fields, fields)),
            spread_power=np.full(5, 0.5),
            log_noise=np.full(fields, np.log(0.15)),
            log_offset=np.full(fields, np.log(0.05)),
            taper=np.log([0.6, 30.0]),
            log_pattern_memory=np.linspace(np.log(8), 0, len(GROUP_ENDS) - 1),
            log_covariate_rates=np.full((4, len(setting.covariates)), np.log(0.15)),
            log_covariate_slopes=np.full((4, len(setting.covariates)), np.log(0.15)),
        )

    def covariance(self, setting: "FixedParameters", pattern_frequency: Float[Any, " pairs"]) -> Covariance:
        xp = namespace(self.log_lengths)
        # A periodic axis is a circle in the chart. It has one length, and what drifts along it turns.
        partners = xp.sum(abs(setting.rotations), axis=0)
        straight = 1 - partners.sum(axis=0)
        own = xp.diagonal(self.stretch, axis1=1, axis2=2)
        log_lengths = self.log_lengths[:, None] + (own + straight * own + own @ partners) / 4
        shear = xp.eye(len(straight)) + xp.tril(self.stretch, -1) * xp.outer(straight, straight) / 2
        inverse_lengths = shear * xp.exp(-log_lengths)[:, None]
        given = xp.eye(len(straight)) / xp.nan_to_num(setting.fixed_length, nan=1)
        inverse_lengths = xp.where(xp.isnan(setting.fixed_length), inverse_lengths, given)

        speed = 0.2 * xp.sqrt(setting.extent * setting.spacing)
        moving = xp.arange(len(self.log_lengths))[:, None] < len(self.log_lengths) - 1  # the lasting term stays put
        mixing = xp.eye(len(self.log_noise)) + 2 * xp.tril(self.mixing, -1)
        mixing /= xp.linalg.norm(mixing, axis=-1, keepdims=True)
        smoothness = (1 + xp.tanh(self.smoothness)) / 2
        terms = Terms(
            inverse_lengths=inverse_lengths,
            drift=speed * straight * moving * (self.velocity[:-1] / 2 + self.velocity[-1]),
            spin=speed * moving * (self.spin[:-1] / 2 + self.spin[-1]),
            memory=xp.exp(self.log_memory),
            frequency=self.frequency / 2,
            smoothness=xp.cumprod(smoothness[:, :2], axis=1),
            time_smoothness=smoothness[:, 2],
            loadings=xp.exp(self.log_sizes)[..., None] * mixing,
            spread_power=self.spread_power[:-1],
            covariate_rates=setting.covariates * xp.exp(self.log_covariate_rates),
            covariate_slopes=setting.covariates * xp.exp(self.log_covariate_slopes),
        )
        is_free = xp.isnan(setting.fixed_noise)
        noise = xp.where(is_free, xp.exp(2 * self.log_noise), setting.fixed_noise) + LEAST_NOISE
        noise_power = self.spread_power[-1] * is_free.all()
        pattern_memory = xp.exp(self.log_pattern_memory)
        return Covariance(terms, setting.rotations, pattern_frequency, pattern_memory, xp.ones(()), noise, noise_power)

    def mode_shares(self, modes: int) -> Float[Array, " modes"]:
        """Return the share of its variance that each mode keeps. Weak ones are partly chance, and keep less."""
        return jnp.exp(self.taper[0]) / (1 + (jnp.arange(modes) * jnp.exp(-self.taper[1])) ** 2)


class FixedParameters(NamedTuple):
    """What is not fitted."""

    rotations: Float[Any, "circles chart chart"]
    extent: Float[Any, ""]  # of the places
    spacing: Float[Any, ""]  # between the readings of a frame
    fixed_length: Float[Any, ""]  # NaN unless the user gave one
    fixed_noise: Float[Any, " fields"]  # a variance, or NaN
    readings: Float[Any, ""]  # how many the record has, against which the prior is weighed
    covariates: Float[Any, " covariates"]  # one for each that enters the covariance, and zero for the others


class Examples(NamedTuple):
    """Blocks of readings, as anomalies from a mean and with modes that have not seen the block's fold."""

    places: Float[Any, "*blocks readings chart"]
    times: Float[Any, "*blocks readings"]
    fields: Int[Any, "*blocks readings"]
    log_spreads: Float[Any, "*blocks readings"]
    covariates: Float[Any, "*blocks readings covariates"]
    anomalies: Float[Any, "*blocks readings"]
    valid: Bool[Any, "*blocks readings"]
    fold: Int[Any, "*blocks"]
    sides: Float[Any, "*blocks readings"] | None = None  # as in `Readings`, if any is censored
    modes: Float[Any, "*blocks readings modes"] | None = None  # each times its standard deviation

    def points(self, offset_variance: Float[Any, " fields"], patterns: Float[Any, "readings patterns"]) -> Points:
        """Return the readings of one block, as the covariance takes them."""
        none = 0 * self.times
        known = self.places, self.times, self.fields, self.log_spreads, self.covariates
        return Points(*known, patterns, none, none, none, offset_variance[self.fields], none)


def maximise(
    start: Parameters,
    setting: FixedParameters,
    examples: Examples,
    steps: int,
    oscillations: Oscillations | None = None,
) -> Parameters:
    with jax.enable_x64():
        blocks, size = examples.valid.shape
        order = np.random.default_rng(0).integers(blocks, size=(1024, round(PAIRS / size**2)))
        fitted = _ascend(start, Parameters.initial(setting), setting, examples, oscillations, order, np.array(steps))
        return jax.device_get(fitted)


@partial(jax.jit, compiler_options=OPTIMISED)
def _ascend(
    start: Parameters,
    prior: Parameters,
    setting: FixedParameters,
    examples: Examples,
    oscillations: Oscillations | None,
    order: Int[Array, "steps batch"],
    steps: Int[Array, ""],
) -> Parameters:
    optimiser = optax.scale_by_adam(b2=0.95)  # a short memory, since gradients shrink with the terms that vanish
    first, unflatten = ravel_pytree(start)  # as one vector, since each array would add its own code to compile

    def loss(vector: Array, batch: Examples) -> Float[Array, ""]:
        of_block = partial(_negative_log_likelihood, unflatten(vector), setting, oscillations)
        misfits = jax.vmap(of_block)(batch)
        departure = jnp.sum((vector - ravel_pytree(prior)[0]) ** 2)
        return misfits.sum() / batch.valid.sum() + departure / (2 * PRIOR_WIDTH**2 * setting.readings)

    def step(index: Array, state: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        vector, moments = state
        batch = jax.tree.map(lambda part: part[order[index % len(order)]], examples)
        gradient = jax.grad(loss)(vector, batch)
        direction, moments = optimiser.update(jnp.where(jnp.isfinite(gradient), gradient, 0), moments)
        rate = LEARNING_RATE * (1 + jnp.cos(np.pi * index / steps)) / 2
        return vector - rate * direction, moments

    return unflatten(jax.lax.fori_loop(0, steps, step, (first, optimiser.init(first)))[0])


def _negative_log_likelihood(
    parameters: Parameters, setting: FixedParameters, oscillations: Oscillations | None, block: Examples
) -> Float[Array, ""]:
    patterns = jnp.zeros((len(block.times), 0))
    frequency = jnp.zeros(0)
    if oscillations is not None and block.modes is not None:
        tapered = block.modes * jnp.sqrt(parameters.mode_shares(block.modes.shape[1]))
        patterns = tapered @ oscillations.mixing[block.fold]
        frequency = oscillations.frequency[block.fold]
    points = block.points(jnp.exp(2 * parameters.log_offset), patterns)
    covariance = parameters.covariance(setting, frequency)
    matrix = covariance.among(covariance.features(points)) * (block.valid[:, None] & block.valid)
    anomalies = block.valid * block.anomalies
    noise = jnp.where(block.valid, covariance.noise_at(points), 1)
    if block.sides is not None:
        # With its Gaussian equivalents held fixed, this has the gradient of expectation propagation's own likelihood.
        held = jax.lax.stop_gradient((matrix, anomalies, noise))
        anomalies, with_censoring = gaussian_equivalents(*held, block.valid * block.sides)
        noise += with_censoring - held[2]
    return _gaussian_misfit(matrix + jnp.diag(noise), anomalies)


@jax.custom_vjp
def _gaussian_misfit(covariance: Float[Array, "rows rows"], values: Float[Array, " rows"]) -> Float[Array, ""]:
    """Return the negative log density. Its gradient is written out, which is several times quicker than Cholesky's."""
    return _misfit_and_gradient(covariance, values)[0]


def _misfit_and_gradient(covariance: Array, values: Array) -> tuple[Array, Array]:
    root = cholesky(covariance, jnp.zeros(len(values)))
    whitening = solve_lower(root, jnp.eye(len(values)))
    whitened = whitening @ values
    weights = whitened @ whitening
    gradient = (whitening.T @ whitening - jnp.outer(weights, weights)) / 2
    return jnp.sum(jnp.log(jnp.diagonal(root))) + whitened @ whitened / 2, gradient


_gaussian_misfit.defvjp(_misfit_and_gradient, lambda gradient, cotangent: (cotangent * gradient, None))
