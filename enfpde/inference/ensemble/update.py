"""The analysis step of a deterministic ensemble square-root filter.

An update has four parts:

1. `inflate` turns the forecast into the background, with the model's own error and the inflation in it.
2. `gain_of` works out all that depends only on where the readings are and how good they are.
3. `correct` takes their values in.
4. `add_members` lets the ensemble of a local process carry what is still unknown.

The fine scales count as correlated noise while the state is updated, and are then kriged from what is left.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from enfpde.inference.ensemble.belief import Belief, Map
from enfpde.inference.ensemble.decoding import mean_at
from enfpde.inference.ensemble.errors import CLIMATE_VARIANCE, ByChannel
from enfpde.inference.ensemble.fine import LEAST_VARIANCE, ROUNDING, DiagonalMap, LocalMap
from enfpde.inference.ensemble.localisation import MEMBERS, GlobalTransform, LocalTransform, Shift, Square
from enfpde.inference.ensemble.process import AbstractLocalProcess, AbstractProcess
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.programs import compiled
from enfpde.inference.stepping import settle

INFLATION_PRIOR = 10  # the degrees of freedom that speak for a sound ensemble, against those of each update
LOCAL_SHARE = 0.02  # of a small ensemble's variance, which is taken to lie outside its span (Hamill and Snyder, 2000)

Known = Bool[Array, "sites channels"]


class Memory(NamedTuple):
    """How much of the last analysis' errors the background still has."""

    carried: Float[Array, "earlier_columns columns"]  # the covariance of their whitened coefficients with its own
    fine_lost: ByChannel


class Increment(NamedTuple):
    """What an update did to the background."""

    shift: Shift
    shrink: Square
    fine: tuple[Map, Map, Map] | None  # the change of the fine scales' mean, and their variance before and after


class SmootherGain(NamedTuple):
    """What an update says of the analysis before it."""

    memory: Memory
    increment: Increment


class Gain(NamedTuple):
    """All of an update that does not depend on the values that were read."""

    known: Known
    noise: Map
    whitening: LocalMap | DiagonalMap
    restraint: Float[Array, "rows size"] | None
    transform: GlobalTransform | LocalTransform
    root: Float[Array, "size columns"]  # of the analysis
    kriging: LocalMap | None = None
    fine_variance: Map | None = None  # of the analysis


@compiled
def inflate(process: AbstractProcess, forecast: Belief) -> tuple[Belief, Memory]:
    """Return the background, which is centred on the members' mean and has all of the forecast's errors in it."""
    forecast = settle(process, forecast)
    belief = process.blend_with_climate(forecast)
    variance = jnp.sum(belief.root**2) / len(belief.state)
    room_below_climate = jnp.maximum(CLIMATE_VARIANCE / (variance + LEAST_VARIANCE), 1)
    scale = jnp.sqrt(jnp.where(forecast.age > 0, jnp.minimum(forecast.inflation, room_below_climate), 1))
    root, carried = _with_model_error(scale * belief.root, process.error_root(forecast), forecast.age > 0)
    background = belief._replace(
        state=belief.state + belief.drift,
        drift=jnp.zeros_like(belief.drift),
        root=root,
        fine=forecast.fine and forecast.fine._replace(variance=process.fine_variance(forecast)),
        age=jnp.zeros(()),
        excursion=belief.excursion._replace(lost=jnp.zeros(())),
    )
    kept = 1 / scale
    if is_localised(process, background):
        background = move_to_fine_scales(process, background, LOCAL_SHARE)
        kept = kept * (1 - LOCAL_SHARE) ** 0.5
    return background, Memory(kept * carried, process.lost(forecast)[1])


def is_localised(process: AbstractProcess, belief: Belief) -> bool:
    return bool(belief.columns) and not process.errors.localisation.is_global


@compiled
def move_to_fine_scales(process: AbstractProcess, belief: Belief, share: float) -> Belief:
    """Return the belief with a share of its members' variance in the fine scales instead."""
    assert isinstance(process, AbstractLocalProcess) and belief.fine is not None
    variance = belief.fine.variance + share * jnp.sum(process.to_support(belief.root) ** 2, axis=-1)
    return belief._replace(root=(1 - share) ** 0.5 * belief.root, fine=belief.fine._replace(variance=variance))


@compiled
def gain_of(process: AbstractProcess, background: Belief, sites: EnsembleSites, known: Known, variance: Map) -> Gain:
    """Return the gain for readings whose noise has this `variance` beyond that of a sound sensor."""
    variance = variance + sites.variance
    noise = jnp.maximum(process.errors.noise + variance, LEAST_VARIANCE)
    whitening: LocalMap | DiagonalMap
    if (misfit := process.misfit(sites)) is None:
        assert process.fine is not None and background.fine is not None
        fine = process.fine.narrowed(background.fine.variance)
        whitening = fine.whitening(background.fine.variance, sites, noise, known)
    else:
        whitening = DiagonalMap(known * jax.lax.rsqrt(misfit + variance))

    root = background.root
    responses = process.observe(sites, root) if background.columns else jnp.zeros((*known.shape, 0))
    restraint = process.restraint(_weight(sites, known), sites)
    transform: GlobalTransform | LocalTransform
    if is_localised(process, background):
        transform = process.errors.localisation.transform(whitening(responses), sites.places)
    else:
        rows = (whitening(responses) if background.columns else responses).reshape(known.size, background.columns)
        transform = GlobalTransform.of(rows if restraint is None else jnp.vstack([rows, restraint @ root]))
    return _with_what_is_left(process, background, sites, Gain(known, noise, whitening, restraint, transform, root))


@compiled
def gain_without(
    process: AbstractProcess, background: Belief, sites: EnsembleSites, gain: Gain, dropped: Int[Array, " dropped"]
) -> Gain:
    """Return the gain with a few of its readings left out, given by their flat indices. It is far quicker than anew.

    The readings must be whitened one by one, as they are for a process that has a `misfit`.
    """
    assert isinstance(gain.whitening, DiagonalMap) and isinstance(gain.transform, GlobalTransform)
    known = gain.known.ravel().at[dropped].set(False).reshape(gain.known.shape)
    whitening = DiagonalMap(known * gain.whitening.weights)
    fewer = gain._replace(known=known, whitening=whitening, transform=gain.transform.without(dropped))
    return _with_what_is_left(process, background, sites, fewer)


def _with_what_is_left(process: AbstractProcess, background: Belief, sites: EnsembleSites, gain: Gain) -> Gain:
    """Complete a gain with the kriging of the fine scales, and with the errors that the analysis will have."""
    root = background.root
    shrink = gain.transform.shrink
    if process.fine is not None and background.fine is not None:
        fine = process.fine.narrowed(background.fine.variance)
        # The zero makes this wait its turn. Two batches of factorisations at once can deadlock JAX's CPU threads.
        turn = 0 * shrink[0, :1, :1].sum() + 0 * gain.whitening.weights.ravel()[0]
        kriging, left = fine.kriging(background.fine.variance, sites, gain.noise + turn, gain.known)
        gain = gain._replace(kriging=kriging, fine_variance=left)
        if isinstance(process, AbstractLocalProcess) and background.columns:  # kriging corrects the members' errors too
            root = root - process.from_support(kriging(process.observe(sites, root)))
    return gain._replace(root=process.errors.localisation.multiply(root, shrink))


@compiled
def correct(
    process: AbstractProcess, background: Belief, sites: EnsembleSites, values: Map, gain: Gain
) -> tuple[Belief, Increment]:
    """Return the analysis, and what the readings changed."""
    innovations = _innovations(process, background, sites, values, gain)
    shift = gain.transform.shift(_whiten(background, innovations, gain))
    shrink = gain.transform.shrink
    change = process.errors.localisation.multiply(background.root, shift[..., None])
    fine = background.fine
    fine_increment = None
    if fine is not None and gain.kriging is not None and gain.fine_variance is not None:
        fine_change = gain.kriging(innovations - process.observe(sites, change)[..., 0])
        fine_increment = fine_change, fine.variance, gain.fine_variance
        fine = fine._replace(mean=fine.mean + fine_change, variance=gain.fine_variance)
    analysis = background._replace(
        state=background.state + change[:, 0],
        root=jnp.where(background.fresh, process.first_spread(gain.root), 1) * gain.root,
        fine=fine,
        updates=background.updates + 1,
        fresh=jnp.zeros((), bool),
        inflation=_inflation(shift, shrink),
    )
    return process.restart(analysis), Increment(shift, shrink, fine_increment)


@compiled
def add_members(
    process: AbstractProcess, background: Belief, analysis: Belief, sites: EnsembleSites, gain: Gain
) -> Belief:
    """Return the analysis with the variance of its fine scales among its members, where the dynamics can act on it.

    Each member gains a draw of the background's fine scales, less what kriging would have recovered of that draw.
    """
    assert isinstance(process, AbstractLocalProcess) and gain.kriging is not None and sites.stencil is not None
    assert process.fine is not None and background.fine is not None and analysis.fine is not None
    field_key, noise_key = jax.random.split(jax.random.fold_in(jax.random.key(0), analysis.updates))
    fine = process.fine.narrowed(background.fine.variance)
    draws = _root(background.fine.variance) * fine.draw(fine.places, field_key, MEMBERS)
    noise = _root(gain.noise) * jax.random.normal(noise_key, (*gain.noise.shape, MEMBERS))
    unknown = draws - gain.kriging(sites.stencil(draws) + noise)
    unknown = unknown * _root(analysis.fine.variance) / _root(jnp.sum(unknown**2, axis=-1))

    departures = process.from_support(unknown)
    unresolved = jnp.sum((unknown - process.to_support(departures)) ** 2, axis=-1)
    root = analysis.root + departures if analysis.columns else departures
    return analysis._replace(root=root, fine=analysis.fine._replace(variance=unresolved))


@compiled
def sharpen(process: AbstractProcess, prior: Belief, sites: EnsembleSites, values: Map, variance: Map) -> Belief:
    """Return the prior that suits these readings, which have NaN in their gaps."""
    known = jnp.isfinite(values)

    def analyse(belief: Belief) -> Belief:
        gain = gain_of(process, belief, sites, known, variance)
        return correct(process, belief, sites, values, gain)[0]._replace(root=gain.root)  # before any calibration

    return process.sharpen(prior, _weight(sites, known), analyse)


def assimilate(
    process: AbstractProcess, forecast: Belief, sites: EnsembleSites, values: Map, variance: Map
) -> tuple[Belief, SmootherGain]:
    """Return the analysis and its link, by all four parts of an update. The `values` have NaN in their gaps."""
    background, memory = inflate(process, forecast)
    if process.sharpens:
        background = sharpen(process, background, sites, values, variance)
    gain = gain_of(process, background, sites, jnp.isfinite(values), variance)
    analysis, increment = correct(process, background, sites, values, gain)
    if isinstance(process, AbstractLocalProcess) and analysis.columns:
        analysis = add_members(process, background, analysis, sites, gain)
    return analysis, SmootherGain(memory, increment)


@compiled
def leave_one_out_precisions(gain: Gain) -> Map:
    """Return the precision of each reading given all others: the diagonal of the innovations' inverse covariance."""
    whitening = gain.whitening
    alone = whitening._replace(weights=whitening.weights**2).transposed(jnp.ones(gain.known.shape))
    explained = jnp.zeros(())
    if (left := _left_factor(gain)[: gain.known.size]).size:
        explained = jnp.sum(whitening.transposed(left.reshape(*gain.known.shape, -1)) ** 2, axis=-1)
    return jnp.maximum(alone - explained, ROUNDING * alone) + ~gain.known


@compiled
def correct_and_cross_check(
    process: AbstractProcess, background: Belief, sites: EnsembleSites, values: Map, gain: Gain, precisions: Map
) -> tuple[tuple[Belief, Increment], Map]:
    """Return what `correct` does, and each reading minus its prediction from the background and all the others.

    In one program the two share their passes over the basis.
    """
    whitened = _whiten(background, _innovations(process, background, sites, values, gain), gain)
    left = _left_factor(gain)
    unexplained = (whitened - left @ (whitened @ left))[: values.size].reshape(values.shape)
    return correct(process, background, sites, values, gain), gain.whitening.transposed(unexplained) / precisions


def _with_model_error(root: Array, error_root: Array, has_aged: Array) -> tuple[Array, Array]:
    """Return a square root of the sum of both covariances, and the old whitened coefficients in terms of the new."""
    columns = root.shape[1]

    def combine() -> tuple[Array, Array]:
        rotation, triangle = jnp.linalg.qr(jnp.hstack([root, error_root]).T)
        return triangle.T, rotation[:columns]

    if not error_root.size:
        return root, jnp.eye(columns)
    if columns < len(root):
        return combine()
    return jax.lax.cond(has_aged, combine, lambda: (root, jnp.eye(columns)))


def _inflation(shift: Shift, shrink: Square) -> Float[Array, ""]:
    """Return the factor by which the innovations show the background's covariance to have been too small.

    Had it been right, the square of the shift would on average be the degrees of freedom for signal (Desroziers and
    Ivanov, 2001). A further factor allows for the sampling error of the ensemble's mean (Bocquet, 2011).
    """
    centres, columns = shift.shape
    signal = columns - jnp.sum(shrink**2) / centres
    estimate = (INFLATION_PRIOR + jnp.sum(shift**2) / centres) / (INFLATION_PRIOR + signal)
    return jnp.maximum(estimate, 1) * (1 + 1 / max(columns, MEMBERS))


def _innovations(process: AbstractProcess, background: Belief, sites: EnsembleSites, values: Map, gain: Gain) -> Map:
    return jnp.where(gain.known, values - mean_at(process, background, sites), 0)


def _whiten(background: Belief, innovations: Map, gain: Gain) -> Float[Array, " readings"]:
    """Return all that the state is fitted to, with independent errors of size one."""
    restrained = [] if gain.restraint is None else [gain.restraint @ -background.state]
    return jnp.concatenate([gain.whitening(innovations).ravel(), *restrained])


def _left_factor(gain: Gain) -> Float[Array, "readings columns"]:
    assert isinstance(gain.transform, GlobalTransform), "A localised update has no one covariance of its innovations."
    return gain.transform.left


def _weight(sites: EnsembleSites, known: Known) -> Float[Array, ""]:
    return jnp.sum(sites.weights[:, None] * known)


def _root(variance: Map) -> Float[Array, "points channels 1"]:
    """Return the standard deviation, with a gradient that is finite at zero, as a factor for members."""
    return jnp.sqrt(variance + LEAST_VARIANCE**2)[..., None]
