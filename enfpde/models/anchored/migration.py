"""The weights of a network of format version 1 or 2, as the present one would have stored them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np

from enfpde.geometry.kriging import Kriging, Matern
from enfpde.inference.ensemble.constraints import Constraints
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.ensemble.fine import LEAST_NOISE, Fine
from enfpde.inference.ensemble.localisation import MEMBERS, Localisation
from enfpde.inference.normaliser import Normaliser
from enfpde.models.anchored.anchors.analogues import Analogues
from enfpde.models.anchored.anchors.design import DesignMatrix
from enfpde.models.anchored.anchors.model import AnchoredModel, blank_model
from enfpde.models.anchored.anchors.prior import AnalysisInflation, Prior, error_pattern
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.training.checkpoints import named_leaves, restore_leaves

CORRELATED_POINTS = 4  # along each axis. These runs kept no frames that would tell, and too few is the safer error.
MOST_FADING = 0.25  # past the leads of val a hedged forecast gave way to the climate about so fast, and no other did

Model = TypeVar("Model", bound=AbstractNetworkModel)


def is_version_1(stored: Mapping[str, np.ndarray]) -> bool:
    return "calibration.times" in stored


def from_version_1(stored: Mapping[str, np.ndarray], like: AnchoredModel, normaliser: Normaliser) -> AnchoredModel:
    """Basis and dynamics carry over. The rest is the same knowledge, which that version held in other terms."""
    kept = {name: getattr(like, name) for name in ("space", "mean_shapes", "shape_gain", "dynamics")}
    assert like.dynamics is not None
    undriven = jax.tree.map(lambda part: np.zeros(part.shape, np.float32), like.dynamics.network.drive)
    kept = restore_leaves({**stored, **named_leaves({"model.dynamics.network.drive": undriven})}, {"model": kept})[
        "model"
    ]
    model = blank_model(kept["space"], kept["mean_shapes"], kept["shape_gain"], normaliser)
    model = replace(model, dynamics=kept["dynamics"]).with_climate(normaliser)
    leads = np.arange(max(stored["calibration.times"][-1], 1) + 1)
    variances = np.column_stack(
        [np.interp(leads, stored["calibration.times"], each) ** 2 for each in stored["calibration.model_error"].T]
    )
    model = (_migrate_large if model.large else _dense)(model, stored, normaliser)
    if hedged := "hedge.reach" in stored:
        model, factors = _migrate_hedge(model, stored, normaliser, leads)
        errors = model.errors.with_growth(variances, model.large, factors)
    else:
        noise = (LEAST_NOISE + (not model.large) * variances[0]).astype(np.float32)
        errors = model.errors._replace(noise=noise, persistence=0 * noise).with_growth(variances, model.large)
    fading = np.minimum(errors.last_lost, hedged * MOST_FADING).astype(np.float32)[None]
    errors = errors._replace(skill=errors.skill._replace(fading=fading), last_lost=np.zeros((), np.float32))
    return _localised(replace(model, errors=errors), model.large)


def lacks_constraints(stored: Mapping[str, np.ndarray]) -> bool:
    """Tell whether these are the weights of a network of version 2, whose forecasts kept to no constraints."""
    return "model.constraints.extent" not in stored


def network_from_version_2(stored: Mapping[str, np.ndarray], like: Model) -> Model:
    """Return the same network, with no constraints, no error head, and on a lattice no reactions."""
    neutral = ErrorModel.none(1, 1)
    added = {"errors": {name: getattr(neutral, name) for name in ("last_lost", "head", "localisation")}}
    leaves = named_leaves({"model": added | {"constraints": Constraints.none()}})
    leaves |= {name.replace("model.atlas.", "model.support."): leaf for name, leaf in stored.items()}
    if isinstance(like, LatticeModel):
        for depth in range(len(like.stepper.network.layers)):
            layer = f"model.stepper.network.layers.{depth}"
            units = len(stored[f"{layer}.outer"])
            shapes = {"reaction.hidden": (0, 2 * units), "reaction.bias": (0,), "reaction.output": (units, 0)}
            shapes["saturation"] = (units,)
            leaves |= {f"{layer}.{name}": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    else:
        leaves |= named_leaves(
            {"model.prior.calibration": AnalysisInflation.constant(float(stored["model.prior.level"]))}
        )
    model = restore_leaves(leaves, {"model": like})["model"]
    return _localised(
        model, model.large if isinstance(model, AnchoredModel) else model.errors.variability.size > MEMBERS
    )


def _localised(model: Model, is_needed: bool) -> Model:
    if not is_needed:
        return model
    rank = model.geometry.domain.rank
    localisation = Localisation.of(model.nodes, rank, len(model.support.places) / CORRELATED_POINTS**rank)
    return replace(model, errors=model.errors._replace(localisation=localisation))


def _dense(model: AnchoredModel, stored: Mapping[str, np.ndarray], normaliser: Normaliser) -> AnchoredModel:
    mean, precision, misfit = (stored[f"model.prior.gaussian.{name}"] for name in ("mean", "precision", "noise"))
    values, vectors = np.linalg.eigh(precision)
    root = vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1]))
    level = min(float(stored["calibration.inflation"] ** 2), 1 / np.mean(root**2) / len(root))
    analogues = Analogues(*(stored[f"model.prior.analogues.{name}"] for name in Analogues._fields))
    prior = Prior.of(mean, root, float(misfit))._replace(
        calibration=AnalysisInflation.constant(level), analogues=analogues
    )
    return replace(model, prior=prior, errors=model.errors._replace(pattern=error_pattern(stored["model.prior.slip"])))


def _migrate_large(model: AnchoredModel, stored: Mapping[str, np.ndarray], normaliser: Normaliser) -> AnchoredModel:
    """Migrate a large model, whose stored examples of states show the correlation of its errors."""
    examples = DesignMatrix(model.space.basis, model.points).decode(
        model.space.contexts(stored["model.prior.examples"])
    )
    prior = Prior.of(stored["model.prior.mean"])
    return replace(model.with_local_errors(examples.swapaxes(1, 2), normaliser), prior=prior)


def _migrate_hedge(
    model: AnchoredModel, stored: Mapping[str, np.ndarray], normaliser: Normaliser, leads: np.ndarray
) -> tuple[AnchoredModel, np.ndarray]:
    """Migrate a model that was blended with damped persistence.

    The remainder that was carried becomes the fine part, and the trust in the model scales its dynamics.
    """
    assert model.dynamics is not None
    trust, damping, carry = (stored[f"hedge.{name}"] for name in ("trust", "damping.factors", "carry.factors"))
    share = float(np.average(trust[1:].mean(axis=1), weights=1 / np.arange(1, len(trust))))
    persistence = np.clip(share * carry[1] + (1 - share) * damping[1], 0.01, 1).astype(np.float32)
    errors = model.errors._replace(persistence=persistence, noise=0 * persistence + LEAST_NOISE)
    support = model.support
    if not model.large:
        correlation = Matern.of(stored["hedge.reach"] / 2, 1.0, 0.01)
        variability = normaliser.variability()[normaliser.study_area.support]
        variance = model.prior.misfit * np.ones_like(variability)
        errors = errors._replace(variability=variability, fine=Fine.of(support.places, variance, correlation))
        support = support._replace(of_anomalies=Kriging(correlation, variance[0]))
    # Where the model had no say, the forecast faded as damped persistence does, which need not be at one rate.
    faded = np.interp(leads, np.arange(len(damping)), damping.mean(axis=1).clip(0.01, 1))
    say = np.interp(leads, np.arange(len(trust)), trust.mean(axis=1).clip(max=share))
    dynamics = model.dynamics.scaled(share)
    dynamics = replace(dynamics, decay=share * dynamics.decay)
    return replace(model, errors=errors, support=support, dynamics=dynamics), faded ** (1 - say)
