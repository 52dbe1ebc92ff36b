"""A blend of a model with damped persistence, so that scarce or noisy data cannot make it much the worse."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.data.damping import Damping, between_frames
from enfpde.forecaster import Frames

Frame = Float[np.ndarray, "points channels"]


class Outlook(NamedTuple):
    """What a model says, in the dataset's units."""

    usual: Frames  # the climate
    anomalies: Frames  # from it
    spread: Frames | None
    start: Frame  # the anomaly at lead zero
    missed: Frame  # what the readings hold and `start` lacks


class Hedge(NamedTuple):
    damping: Damping  # of the whole starting anomaly
    carry: Damping  # of the part that the model misses
    trust: Float[np.ndarray, "leads channels"]  # in the model, from 0 to 1
    reach: float  # of a reading's missed part

    @classmethod
    def empty(cls, reach: float = 0.0) -> "Hedge":
        nothing = np.zeros((0, 0))
        return cls(Damping(nothing), Damping(nothing), nothing, reach)

    def candidates(self, outlook: Outlook, leads: Float[np.ndarray, " leads"]) -> tuple[Frames, Frames]:
        """The anomalies of damped persistence and of the model."""
        damped = self.damping.at(leads) * (outlook.start + outlook.missed)
        return damped, outlook.anomalies + self.carry.at(leads) * outlook.missed

    def blend(self, outlook: Outlook, leads: Float[np.ndarray, " leads"]) -> Frames:
        damped, modelled = self.candidates(outlook, leads)
        # Val says nothing of later leads, so there the trust fades.
        trust = between_frames(self.trust, leads) / np.maximum(leads / (len(self.trust) - 1), 1)[:, None, None] ** 2
        return outlook.usual + damped + trust * np.where(trust > 0, modelled - damped, 0)
