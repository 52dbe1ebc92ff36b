"""Meta-learning the basis through the exact inner loop: fit some points of a frame, and score on others.

The basis is local, so each step takes a patch of anchors, and its cost does not depend on how many there are.
"""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.data import TrainingData, draw_points
from enfpde.training.feed import Indexed, draw, load
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, PhaseSettings

FRAMES = 10  # in a window, which share their points and so one solve
PATCH_SIZE = 640  # unknowns
FEWEST_ANCHORS = 24  # in a patch, or most of it would be rim
VAL_PATCHES = 4  # batches that a check on val scores
PROBES = 64  # points of a patch, at which a frame is asked whether it has values
FITTED_PER_UNKNOWN = 2.5  # points, so that the inner fit is well determined
HELD_OUT = 0.15  # of a frame's points, so that a small grid is not scored where it was fitted
SIZE_PENALTY = 0.1  # of the ridge. Bases that need huge contexts make poor states for the dynamics.


class Task(NamedTuple):
    """Frames at shared points, so that one factorisation serves them all."""

    points: Float[ArrayLike, "points dim"]
    values: Float[ArrayLike, "rows frames"]
    importance: Float[ArrayLike, "rows 1"]  # the root of a row's weight; zero for a gap


class Patch(NamedTuple):
    anchors: Int[ArrayLike, " anchors"]
    fitted: Task
    scored: Task


class PatchLayout(NamedTuple):
    points: Float[Array, "points dim"]
    weights: Float[Array, " points"]
    cells: Int[Array, " points"]  # each point's nearest anchor
    crowding: Float[Array, " points"]  # where anchors crowd, so must the points that determine them
    anchors: Float[Array, "anchors chart"]


@dataclass
class BasisLearning(AbstractPhase[Basis]):
    settings: PhaseSettings  # its batch counts windows of `FRAMES`
    ridge: float
    data: TrainingData
    untrained: Basis

    name = "basis"
    batch_axes = None

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.data.windows("train", FRAMES)))

    @property
    def examples_per_step(self) -> int:
        return FRAMES * self.settings.batch

    def trainable(self, model: Basis) -> PyTree:
        return model.layers

    def prepare(self) -> PhaseData:
        data = self.data
        anchors = self.untrained.anchors
        tree = anchors.tree()
        spacing = np.asarray(anchors.constellation.spacing)
        cells = tree.query(data.geometry.domain.charted(data.points))[1]
        crowding = (spacing.max() / spacing)[cells] ** 2
        layout = PatchLayout(*map(jnp.asarray, (data.points, data.weights, cells, crowding, tree.data)))
        val = load(data.frames(data.table("val", 1, VAL_PATCHES * self.examples_per_step)))
        return PhaseData(data.frames(data.table("train", 1)), layout, (val, layout))

    def batch(self, frames: Indexed, layout: PatchLayout, key: PRNGKeyArray) -> Patch:
        basis = self.untrained
        centre_key, held_out_key, probe_key, *task_keys = jax.random.split(key, 5)
        total = len(basis.anchors)
        frames = frames._replace(numbers=frames.numbers[:, 0])
        count = min(max(PATCH_SIZE // basis.context, FEWEST_ANCHORS), total)
        (centre,) = layout.cells[draw_points(layout.weights * layout.crowding, 1, centre_key)]
        anchors = jax.lax.top_k(-jnp.sum((layout.anchors - layout.anchors[centre]) ** 2, axis=1), count)[1]
        ranks = jnp.full(total, total).at[anchors].set(jnp.arange(count))[layout.cells]
        # The rim of a patch lacks its neighbours, so it is fitted but not scored.
        inner = ranks < (count if count == total else count // 2)
        held_out = inner & (jax.random.uniform(held_out_key, inner.shape) < HELD_OUT)

        # The first frame with values here decides which count. Frames that lack any of those sit this step out.
        filled = jnp.isfinite(frames.at(draw_points(layout.weights * (ranks < count), PROBES, probe_key))).any(
            axis=(1, 2)
        )
        known = jnp.isfinite(frames.rows[frames.numbers[jnp.argmax(filled)]]) & (ranks < count)[:, None]
        shares = known.any(axis=1) * layout.weights * layout.crowding
        unknowns = count * basis.context
        parts = [(FITTED_PER_UNKNOWN * unknowns, ~held_out), (unknowns, held_out)]
        chosen = [
            draw_points(among * shares, ceil(rows / basis.channels), key)
            for (rows, among), key in zip(parts, task_keys, strict=True)
        ]
        both = jnp.concatenate(chosen)
        usable = ~jnp.any(jnp.isnan(frames.at(both)) & known[both], axis=(1, 2))

        def task(points: Int[Array, " chosen"], among: Bool[Array, " points"]) -> Task:
            counted = known[points] & among[points, None]
            values = jnp.where(usable[:, None, None] & counted, frames.at(points), 0) / jnp.sqrt(usable.mean())
            importance = counted / jnp.sqrt(layout.crowding[points, None])
            return Task(layout.points[points], values.reshape(len(values), -1).T, importance.reshape(-1, 1))

        return Patch(anchors, *map(task, chosen, (~held_out, held_out)))

    def loss(self, model: Basis, batch: Patch) -> Loss:
        error, penalty = _held_out_error(model, batch, self.ridge)
        return jnp.log(error + SIZE_PENALTY * penalty + 1e-20), error

    def validate(self, model: Basis, val: tuple[Indexed, PatchLayout]) -> Float[Array, ""]:
        def error(keys: PRNGKeyArray) -> Float[Array, ""]:
            return self.loss(model, self.batch(draw(val[0], self.examples_per_step, keys[0]), val[1], keys[1]))[1]

        return jax.lax.map(error, jax.random.split(jax.random.key(0), (VAL_PATCHES, 2))).mean()


def _held_out_error(basis: Basis, patch: Patch, ridge: float) -> tuple[Float[Array, ""], Float[Array, ""]]:
    chosen, fitted, scored = patch
    basis = eqx.tree_at(
        lambda basis: (*basis.anchors.constellation.poses, basis.anchors.constellation.spacing, basis.anchors.reach),
        basis,
        replace_fn=lambda part: part[chosen],
    )
    with jax.default_matmul_precision("highest"):
        matrix = fitted.importance * basis.matrix(jnp.asarray(fitted.points))
        penalty = ridge * jnp.sum(matrix**2) / basis.size + 1e-12
        # The factor only solves. Gradients come from the equation, which spares differentiating a Cholesky.
        factor = cho_factor(jax.lax.stop_gradient(matrix.T @ matrix + penalty * jnp.eye(basis.size)))
        contexts = jax.lax.custom_linear_solve(
            lambda x: matrix.T @ (matrix @ x) + penalty * x,
            matrix.T @ (fitted.importance * fitted.values),
            lambda _, b: cho_solve(factor, b),
            symmetric=True,
        )
        residuals = scored.importance * (basis.matrix(jnp.asarray(scored.points)) @ contexts - scored.values)
    size = penalty * jnp.mean(jnp.sum(contexts**2, axis=0)) / jnp.maximum(jnp.sum(fitted.importance**2), 1e-6)
    return jnp.mean(jnp.sum(residuals**2, axis=0)) / jnp.maximum(jnp.sum(scored.importance**2), 1e-6), size
