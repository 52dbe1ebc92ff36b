"""The paper's model with 64 latents: attending to the nearest few, beside attending to all."""

from functools import partial

import jax
import jax.numpy as jnp
from timing import WORKSPACE, generated, race, rounded

import enfpde
from enfpde.inference.model import Sample
from enfpde.models.fitted_run import FittedRun

NEAREST = 4
SETTINGS = {"latents": 64, "observed_points": 512, "reconstruction": {"steps": 200, "batch": 1}}
SETTINGS |= {"one_step.steps": 0, "multi_step.steps": 0}


def measure():
    dataset = generated("navier-stokes")
    (near_error, near), (full_error, full) = (_fitted(dataset, nearest) for nearest in (NEAREST, None))
    return {"reconstruction on val": {f"nearest {NEAREST}": near_error, "all": full_error}, **race(near, full, 5)}


def _fitted(dataset, nearest):
    """Its error, and encoding and decoding a whole frame with it."""
    settings = {"fit.paper": SETTINGS | {"decoder.nearest": nearest}}
    path = enfpde.fit(dataset, model="paper", name=f"nearest-{nearest or 'all'}", settings=settings).path
    fitted = FittedRun(WORKSPACE.runs.finished(str(path)))
    points = fitted.normaliser.embed(fitted.grid.coordinates)
    frame = dataset["val"].vorticity[0, 0].values
    error = min(entry["val_mse"] for entry in fitted.run.log)
    return rounded(error), partial(_reconstruct, fitted.forecaster.model, Sample.of(points, frame.reshape(-1, 1)))


def _reconstruct(model, observed):
    return model.decode(jax.tree.map(lambda part: part[None], model.encode(observed)), jnp.asarray(observed.points))
