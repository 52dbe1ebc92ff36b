"""A state of format version 2, as readings. It held a mean and a variance at each training point."""

import hashlib
from pathlib import Path

import numpy as np
from jaxtyping import Float

from enfpde.configuration.settings import Tree
from enfpde.data.clock import Clock
from enfpde.data.observations import Frames, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.ensemble.core import prior_under
from enfpde.inference.ensemble.decoding import decode
from enfpde.inference.ensemble.filtering import EnsembleFilter
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.anchored.anchors.design import DesignMatrix
from enfpde.models.anchored.anchors.model import AnchoredModel
from enfpde.models.base import Stored
from enfpde.models.fitted_run import STATISTICS, FittedRun
from enfpde.training.checkpoints import open_leaves, restore_leaves


def readings_of_version_2(path: Path, about: Tree, arrays: Stored, fitted: FittedRun) -> Observations:
    """Return the means as readings, with the variances as their noise. Only the run that saved them can tell them."""
    if about["run_digest"] != _digest(fitted):
        raise InputError(
            f"{path} is of format version 2, which only the very fit that saved it can open. "
            f"Start again from the readings, without {Option.STATE}."
        )
    forecaster = fitted.forecaster
    study_area = fitted.normaliser.study_area
    if isinstance(forecaster, GaussianFilter):
        coordinates = study_area.domain.coordinates(np.asarray(forecaster.model.points, float))  # type: ignore[attr-defined]
        means, stds = _of_linear_form(about, arrays, forecaster, fitted)
    else:
        assert isinstance(forecaster, EnsembleFilter)
        coordinates = study_area.grid.coordinates[study_area.support]
        means, stds = _of_network(arrays, forecaster, coordinates, fitted)
    if turning := fitted.lift.at(coordinates):
        means = turning.projected(means)
        stds = turning.projected_std(stds)

    conditions = fitted.usual_conditions
    if fitted.statistics.static_varies.any():
        conditions = conditions._replace(coordinates=coordinates, static=_static_fields(arrays, coordinates, fitted))
    parameters = np.array([about["parameters"].get(name, np.nan) for name in fitted.run.dataset["parameters"]])
    leads = np.repeat(-study_area.frame_interval * np.arange(len(means)), len(coordinates))
    return Observations(
        np.tile(coordinates, (len(means), 1)),
        np.concatenate(means),
        np.ones(len(leads)),
        leads,
        np.nan,
        conditions._replace(parameters=parameters),
        np.concatenate(stds),
    )


def _of_linear_form(
    about: Tree, arrays: Stored, forecaster: GaussianFilter, fitted: FittedRun
) -> tuple[Frames, Frames]:
    """Return the last frame, and those before it that the belief leaned on."""
    process = forecaster.process
    clock = fitted.run.clock
    interval = fitted.normaliser.study_area.frame_interval
    with open_leaves(fitted.run.weights) as stored:
        basis = stored["model.linear.propagator.modes"] * stored["model.linear.spreads"]
    belief = {name.removeprefix("state.belief."): array for name, array in arrays.items()}
    latest = basis @ belief["state"] + belief["fine.mean"]
    anomalies = np.concatenate([latest[None], belief["past"][belief["memory"] > 0.5]])
    variance = np.sum((basis @ belief["root"] + belief["fine.coupling"]) ** 2, axis=-1) + belief["fine.variance"]

    time = clock.converted(np.array([about["time"]]), Clock(*about["clock"]))[0] if about["clock"] else np.nan
    start = (time - process.mean.origin) / interval
    means = process.unscale(
        anomalies + process.usual(forecaster.finder.training_points, start, -np.arange(len(anomalies)))
    )
    return means, process.spread * np.sqrt(variance) / process.transform.slope(means)


def _of_network(
    arrays: Stored, forecaster: EnsembleFilter, coordinates: Coordinates, fitted: FittedRun
) -> tuple[Frames, Frames]:
    assimilator = forecaster.assimilator
    process = assimilator.process
    units = assimilator.units
    belief = prior_under(process, assimilator.site_builder, fitted.usual_conditions, 0.0).without_patterns()
    # The fine scales of a lattice held its whole field, and only a dense model had a root that meant anything.
    names = ["fine", "drivers"]
    if isinstance(forecaster.model, AnchoredModel):
        names += ["state"] if forecaster.model.large else ["state", "root"]
    like = {name: getattr(belief, name) for name in names}
    belief = belief._replace(**restore_leaves(arrays, {"state.belief": like})["state.belief"])
    parts = []
    for sites, count in assimilator.sites(coordinates):
        anomalies, variance = decode(process, belief, sites)
        found = units.unscaled(belief, sites, anomalies), units.spread * np.sqrt(variance)
        parts.append(np.array(found)[:, None, :count])
    means, stds = np.concatenate(parts, axis=2)
    return means, stds


def _static_fields(arrays: Stored, coordinates: Coordinates, fitted: FittedRun) -> Float[np.ndarray, "points static"]:
    """Anchors kept only a summary of the fields, so they get fields that have the same one."""
    scaled = arrays["state.belief.drivers.static"]
    mean, spread = fitted.statistics.static
    if isinstance(model := fitted.model, AnchoredModel):
        design = DesignMatrix(
            model.space.basis.for_scalars(), np.asarray(fitted.normaliser.embed(coordinates), np.float32)
        )
        scaled = design.fields_with(scaled[:, model.mean_shapes.shape[1] :] / model.shape_gain)
    return mean + np.nan_to_num(spread, posinf=0) * scaled


def _digest(fitted: FittedRun) -> str:
    digest = hashlib.sha256()
    for path in (fitted.run.weights, fitted.run.path / STATISTICS):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
