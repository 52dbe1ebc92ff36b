"""A square-root Kalman filter, and Rauch, Tung and Striebel's smoother, for any process.

Both work on the standard normal numbers behind a belief's errors, and only ever factorise by QR. So no covariance is
inverted, none can cease to be one, and single precision is enough.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from enfpde.inference.extended.belief import Belief, Map
from enfpde.inference.extended.fine import LEAST_VARIANCE, ROUNDING, LocalMap
from enfpde.inference.extended.process import AbstractProcess
from enfpde.inference.extended.sites import Sites
from enfpde.inference.model import Drivers
from enfpde.inference.stepping import Extrapolation, compiled, settle

Square = Float[Array, "columns columns"]
Shift = Float[Array, " columns"]


class Gain(NamedTuple):
    """All of an update that does not depend on the values that were read."""

    known: Bool[Array, "sites channels"]
    expected: tuple[Map, Map]  # the mean and variance of the readings, by the belief alone
    whitening: LocalMap
    restraint: Float[Array, "rows size"] | None
    factors: tuple[Float[Array, "readings rank"], Float[Array, "columns rank"]]  # from whitened misfits to the shift
    shrink: Square  # the root of the normal numbers' posterior covariance
    kriging: LocalMap | None
    errors: Belief  # the posterior, but for its means


class Link(NamedTuple):
    """What an update says of the belief that the one before left."""

    carried: Square  # that one's normal numbers in terms of this one's before the update, but for what was dropped
    shift: Shift
    shrink: Square
    local: tuple[Map, Map, Map, Float[Array, " channels"]] | None  # increment, variance before and after, and lost


class Hindsight(NamedTuple):
    """What later readings add to a belief: the distribution of its normal numbers, and changes to its local part."""

    shift: Shift
    covariance: Square
    local: tuple[Map, Map] | None  # to the mean and to the variance


@compiled
def prior(process: AbstractProcess, drivers: Drivers) -> Belief:
    return process.prior(jax.tree.map(lambda part: jnp.asarray(part, float), drivers))


@compiled
def extrapolating(process: AbstractProcess, belief: Belief, edge: Float[Any, " parameters"]) -> Belief:
    """A prior whose parameters lie beyond the training data's, of which `edge` is the nearest."""
    scalars, columns = belief.drivers.scalars, belief.root.shape[1]
    typical = belief.recombined(jnp.zeros((columns, 1)), jax.random.normal(jax.random.key(0), (columns,)))

    def stepped(parameters: Array) -> Belief:
        drivers = belief.drivers._replace(scalars=scalars._replace(parameters=parameters))
        return process.stepped(typical._replace(drivers=drivers), jnp.ones(()))

    both = jax.vmap(stepped)(jnp.stack([0 * edge, edge]))
    parts = [both.state] if both.fine is None else [both.state, both.fine.mean]
    effect = sum(jnp.mean((part[1] - part[0]) ** 2) for part in parts) / jnp.maximum(edge @ edge, 1)
    unseen = jnp.sum(process.error_root(belief._replace(age=jnp.ones(()))) ** 2) / len(belief.state)  # under its error
    distance = jnp.linalg.norm(scalars.parameters - edge)
    return belief._replace(extrapolation=Extrapolation(distance, jnp.sqrt(effect + unseen)))


@compiled
def widened(process: AbstractProcess, belief: Belief) -> tuple[Belief, Square]:
    """With the model's own error in the root, which keeps its size. The second is `Link.carried`."""
    columns = belief.root.shape[1]

    def widen() -> tuple[Belief, Square]:
        turn, triangle = jnp.linalg.qr(jnp.hstack([belief.root, process.error_root(belief)]).T)
        return belief._replace(root=triangle.T), turn[:columns]

    if columns < len(belief.state):  # a large model, whose errors are all local
        return belief, jnp.eye(columns)
    return jax.lax.cond(belief.age > 0, widen, lambda: (belief, jnp.eye(columns)))


@compiled
def gain_of(process: AbstractProcess, belief: Belief, sites: Sites, known: Array, variance: Map) -> Gain:
    """`variance` is what the readings have beyond that of a sound sensor."""
    responses, fine, variance = process.observe(sites, belief.root), belief.fine, variance + sites.variance
    noise = jnp.maximum(process.noise + variance, LEAST_VARIANCE)
    local = None if process.fine is None or fine is None else process.fine.narrowed(fine.variance)
    if (misfit := process.misfit(sites)) is None:
        assert local is not None and fine is not None
        whitening = local.whitening(fine.variance, sites, noise, known)
    else:
        weights = known * jax.lax.rsqrt(misfit + variance)
        whitening = LocalMap(jnp.arange(len(known))[:, None], weights[..., None, None])
    rows = whitening(responses).reshape(-1, responses.shape[-1])
    if (restraint := process.restraint(_weight(sites, known), sites)) is not None:
        rows = jnp.vstack([rows, restraint @ belief.root])
    *factors, shrink = _conditioned(rows)

    kriging = None
    if local is not None and fine is not None:
        # The zero makes this wait its turn. Two batches of factorisations at once can deadlock JAX's CPU threads.
        kriging, left = local.kriging(fine.variance, sites, noise + 0 * shrink[0, 0], known)
        fine = fine._replace(variance=left)
    errors = belief._replace(fine=fine).recombined(shrink)
    expected = _moments(process, belief, sites, responses)
    return Gain(known, expected, whitening, restraint, (factors[0], factors[1]), shrink, kriging, errors)


@compiled
def corrected(process: AbstractProcess, belief: Belief, sites: Sites, values: Map, gain: Gain) -> tuple[Belief, Link]:
    """The link's `carried` is left for the caller."""
    innovation, misfits = _misfits(belief, values, gain)
    shift = gain.factors[1] @ (misfits @ gain.factors[0])
    change, fine, local = belief.root @ shift, gain.errors.fine, None
    if belief.fine is not None and fine is not None and gain.kriging is not None:
        increment = gain.kriging(innovation - process.observe(sites, change[:, None])[..., 0])
        fine = fine._replace(mean=belief.fine.mean + increment)
        local = increment, belief.fine.variance, fine.variance, process.fine_lost(belief)
    after = belief._replace(state=belief.state + change, root=gain.errors.root, fine=fine, age=jnp.zeros(()))
    after = process.updated(belief, after._replace(fresh=jnp.zeros((), bool)))
    return after, Link(gain.shrink, shift, gain.shrink, local)


@compiled
def precisions(gain: Gain) -> Map:
    """Of each reading, given all the others: the diagonal of the inverse of the innovations' covariance."""
    left, whitening = gain.factors[0][: gain.known.size].reshape(*gain.known.shape, -1), gain.whitening
    alone = whitening._replace(weights=whitening.weights**2).transposed(jnp.ones(gain.known.shape))
    return jnp.maximum(alone - jnp.sum(whitening.transposed(left) ** 2, axis=-1), ROUNDING * alone) + ~gain.known


@compiled
def cross_checked(
    process: AbstractProcess, belief: Belief, sites: Sites, values: Map, gain: Gain, precisions: Map
) -> tuple[tuple[Belief, Link], Map]:
    """`corrected`, and how far each reading is from what the belief and all the others would make of it."""
    misfits, left = _misfits(belief, values, gain)[1], gain.factors[0]
    unexplained = (misfits - left @ (misfits @ left))[: values.size].reshape(values.shape)
    return corrected(process, belief, sites, values, gain), gain.whitening.transposed(unexplained) / precisions


@compiled
def sharpened(process: AbstractProcess, belief: Belief, sites: Sites, values: Map, variance: Map) -> Belief:
    known = jnp.isfinite(values)

    def guess() -> Belief:
        return corrected(process, belief, sites, values, gain_of(process, belief, sites, known, variance))[0]

    return process.sharpened(belief, _weight(sites, known), guess)


def assimilated(
    process: AbstractProcess, belief: Belief, sites: Sites, values: Map, variance: Map
) -> tuple[Belief, Link]:
    """`values` has NaN in its gaps."""
    belief, carried = widened(process, settle(process, belief))
    if process.sharpens:
        belief = sharpened(process, belief, sites, values, variance)
    gain = gain_of(process, belief, sites, jnp.isfinite(values), variance)
    belief, link = corrected(process, belief, sites, values, gain)
    return belief, link._replace(carried=carried)


@compiled
def decoded(process: AbstractProcess, belief: Belief, sites: Sites) -> tuple[Map, Map]:
    """The mean and variance of what a sound sensor would read. The belief is a settled one."""
    return _moments(process, belief, sites, process.observe(sites, belief.root))


def local_variance(belief: Belief, sites: Sites) -> Map:
    if belief.fine is None or sites.stencil is None:
        return jnp.asarray(sites.variance)
    return sites.variance + sites.stencil.averaged(belief.fine.variance)


def realised(process: AbstractProcess, belief: Belief, sites: Sites, normals: Shift) -> Map:
    """The field for which the belief's normal numbers have these values."""
    return _mean(process, belief.recombined(jnp.zeros((len(normals), 0)), normals), sites)


@compiled
def looked_back(link: Link, later: Hindsight | None, variance: Map | None) -> Hindsight:
    """From the hindsight on a belief to that on the one before, which had this local variance."""
    identity = jnp.eye(len(link.shift))
    shift, covariance, local = later or Hindsight(0 * link.shift, identity, None)
    shift, covariance = link.shift + link.shrink @ shift, link.shrink @ covariance @ link.shrink.T
    if link.local is not None and variance is not None:
        (increment, before, after, lost), (to_mean, to_variance) = link.local, local or (0, 0)
        gain = jnp.exp(-lost / 2) * variance / jnp.maximum(before, LEAST_VARIANCE)
        local = gain * (increment + to_mean), gain**2 * (after - before + to_variance)
    return Hindsight(link.carried @ shift, identity + link.carried @ (covariance - identity) @ link.carried.T, local)


@compiled
def revised(process: AbstractProcess, belief: Belief, hindsight: Hindsight) -> Belief:
    variances, directions = jnp.linalg.eigh(hindsight.covariance)
    after = belief.recombined(directions * jnp.sqrt(jnp.maximum(variances, 0)), hindsight.shift)
    if after.fine is not None and hindsight.local is not None:
        mean, variance = after.fine.mean + hindsight.local[0], jnp.maximum(after.fine.variance + hindsight.local[1], 0)
        after = after._replace(fine=after.fine._replace(mean=mean, variance=variance))
    return process.updated(belief, after)


def smooth(process: AbstractProcess, beliefs: Sequence[Belief], links: Sequence[Link]) -> list[Belief]:
    """Revise each belief of a series by the later readings. Each link leads to the belief of its number plus one."""
    smoothed, hindsight = [beliefs[-1]], None
    for belief, link in zip(beliefs[-2::-1], links[::-1], strict=True):
        hindsight = looked_back(link, hindsight, belief.fine and belief.fine.variance)
        smoothed.append(revised(process, belief, hindsight))
    return smoothed[::-1]


def _moments(process: AbstractProcess, belief: Belief, sites: Sites, responses: Array) -> tuple[Map, Map]:
    shared = jnp.sum(responses**2, axis=-1) + process.error_variance(belief, sites)
    return _mean(process, belief, sites), shared + local_variance(belief, sites) + process.noise


def _mean(process: AbstractProcess, belief: Belief, sites: Sites) -> Map:
    mean = process.observe(sites, belief.state[:, None])[..., 0]
    return mean if belief.fine is None or sites.stencil is None else mean + sites.stencil(belief.fine.mean)


def _misfits(belief: Belief, values: Map, gain: Gain) -> tuple[Map, Array]:
    """The innovation, and all that the state is fitted to, whitened."""
    innovation = jnp.where(gain.known, values - gain.expected[0], 0)
    restrained = [] if gain.restraint is None else [gain.restraint @ -belief.state]
    return innovation, jnp.concatenate([gain.whitening(innovation).ravel(), *restrained])


def _weight(sites: Sites, known: Bool[Array, "sites channels"]) -> Float[Array, ""]:
    return jnp.sum(sites.weights[:, None] * known)


def _conditioned(rows: Float[Array, "readings columns"]) -> tuple[Array, Array, Square]:
    """For standard normal x and readings = rows @ x + standard normal noise: `Gain.factors`, and `Gain.shrink`."""
    count, columns = rows.shape
    if count < columns:  # then only the directions that are read change
        read, triangle = jnp.linalg.qr(rows.T)
        left, right, shrink = _conditioned(triangle.T)
        return left, read @ right, jnp.eye(columns) + read @ (shrink - jnp.eye(count)) @ read.T
    left, shrink = jnp.split(jnp.linalg.qr(jnp.vstack([rows, jnp.eye(columns)]))[0], [count])
    return left, shrink, shrink
