"""The size of each kind of error that a model with a network makes, as measured on frames that it did not learn."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.geometry.kriging import Matern
from enfpde.inference.ensemble.error_head import ErrorHead
from enfpde.inference.ensemble.fine import Fine
from enfpde.inference.ensemble.localisation import Localisation
from enfpde.inference.skill import Skill

POWER = 4.0  # of the lead, with which a square error grows past the leads that val has
CLIMATE_VARIANCE = 1.0  # of scaled values
LEAST_STATE_SHARE = 0.1  # of the error. With none in the state, readings could no longer move it.

ByChannel = Float[Array, " channels"]


class ErrorModel(NamedTuple):
    noise: Float[Any, " channels"]  # the variance of a sound sensor
    skill: Skill  # whose parts are the state's share of each channel, and then the fine scales'
    ceiling: Float[Any, " channels"]  # the variance that the model's own error grows to
    pattern: Float[Any, "size #size"]  # the root of that error's covariance among states, with a mean variance of one
    variability: Float[Any, "points channels"]  # of each point of the support, against the typical one
    fine: Fine  # with no points, if there is none
    persistence: Float[Any, " channels"]  # of the fine scales, over a frame
    last_lost: Float[Any, ""]  # −log of the share of the field's variance that is forecast at the last measured lead
    head: ErrorHead
    localisation: Localisation

    @classmethod
    def none(cls, size: int, channels: int) -> Self:
        zeros = np.zeros(channels, np.float32)
        nowhere = np.zeros((0, channels), np.float32)
        return cls(
            noise=zeros,
            skill=Skill.perfect(2 * channels),
            ceiling=zeros,
            pattern=np.zeros((size, 1), np.float32),
            variability=nowhere,
            fine=Fine(nowhere, nowhere, Matern.of(1.0)),
            persistence=zeros,
            last_lost=np.zeros((), np.float32),
            head=ErrorHead.none(),
            localisation=Localisation.none(),
        )

    @property
    def last_lead(self) -> int:
        """The longest lead that was measured, in frames."""
        return np.shape(self.skill.lost)[1] - 1

    def lost(self, age: Float[Array, ""]) -> tuple[ByChannel, ByChannel]:
        """Return −log of the share of the variance that a forecast has kept, of the state and of the fine scales."""
        of_state, of_fine = jnp.split(self.skill.at(age, jnp.ones(1))[0], 2)
        return of_state, of_fine

    def lost_past_the_last_lead(self, age: Float[Array, ""]) -> Float[Array, ""]:
        return self.last_lost * (jnp.maximum(age / self.last_lead, 1) ** self.skill.power - 1)

    def with_growth(self, variances: Float[np.ndarray, "leads channels"], all_fine: bool, factors: Any = 1.0) -> Self:
        """Return errors with which forecasts from a whole frame have these variances at a typical point.

        Args:
            variances: They are a frame apart, from lead zero.
            all_fine: Whether the model's own error is local, and so belongs to the fine scales and not to the state.
            factors: By these the forecast at each lead is damped towards the climate.
        """
        ceiling = np.maximum(CLIMATE_VARIANCE, 1.1 * variances.max(axis=0))
        leads = np.arange(len(variances))[:, None]
        growth = (leads > 0) * (variances - self.noise)
        fine = self.fine
        if all_fine:
            fine = Fine.of(fine.places, ceiling * self.variability, fine.correlation)
            shares = np.hstack([0 * growth, growth / ceiling])
        else:
            renewed = 1 - self.persistence ** (2 * leads)
            of_fine = renewed * (fine.variance.mean(axis=0) if len(fine.places) else 0)
            of_state = (leads > 0) * np.maximum(growth - of_fine, LEAST_STATE_SHARE * variances)
            shares = np.hstack([of_state / ceiling, renewed])
        last_share = np.mean(variances[-1] / ceiling)
        skill = Skill.of(shares[None], factors * np.ones((1, len(leads))), np.zeros(1), POWER)
        last_lost = np.asarray(-np.log1p(-last_share), np.float32)
        return self._replace(skill=skill, ceiling=ceiling.astype(np.float32), fine=fine, last_lost=last_lost)
