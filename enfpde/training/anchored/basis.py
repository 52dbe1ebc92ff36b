"""Meta-learning the basis through the exact inner loop: fit some points of a frame, and score on others."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, ArrayLike, Float, PyTree
from scipy.spatial import KDTree

from enfpde.model.anchored.basis import Basis
from enfpde.training.data import TrainingData, draw_points
from enfpde.training.phase import AbstractPhase, Loss, PhaseSettings

FRAMES = 10
FITTED_PER_UNKNOWN = 2.5
HELD_OUT = 0.15  # of a frame's points, so that a small grid is not scored where it was fitted
SIZE_PENALTY = 0.1  # of the ridge. Bases that need huge contexts make poor states for the dynamics.


class Task(NamedTuple):
    """Frames at shared points, so that one factorisation serves them all."""

    points: Float[ArrayLike, "points dim"]
    values: Float[ArrayLike, "rows frames"]
    importance: Float[ArrayLike, "rows 1"]  # the root of a row's weight; zero for a gap


@dataclass
class BasisLearning(AbstractPhase[Basis]):
    settings: PhaseSettings  # its batch counts windows of `FRAMES`
    ridge: float
    data: TrainingData
    untrained: Basis

    name = "basis"

    def trainable(self, model: Basis) -> PyTree:
        return model.layers

    def batch(self, rng: np.random.Generator) -> tuple[Task, Task]:
        return self._tasks("train", rng)

    def loss(self, model: Basis, batch: tuple[Task, Task]) -> Loss:
        error, penalty = _held_out_error(model, *batch, self.ridge)
        return jnp.log(error + SIZE_PENALTY * penalty + 1e-20), error

    def validate(self, model: Basis) -> float:
        return float(_held_out_error(model, *self._val_tasks, self.ridge)[0])

    @cached_property
    def _val_tasks(self) -> tuple[Task, Task]:
        return self._tasks("val", np.random.default_rng(0))

    @cached_property
    def _crowding(self) -> Float[np.ndarray, " points"]:
        """Where anchors crowd, so must the points that determine them."""
        charted, (poses, spacing, _) = self.data.geometry.domain.charted, self.untrained.anchors.constellation
        _, nearest = KDTree(charted(np.asarray(poses.position))).query(charted(self.data.points))
        return np.asarray(spacing.max() / spacing)[nearest] ** 2

    def _tasks(self, split: str, rng: np.random.Generator) -> tuple[Task, Task]:
        data, unknowns = self.data, self.untrained.size / self.data.sizes.channels
        frames = np.concatenate([data.draw(split, rng, FRAMES).frames for _ in range(self.settings.batch)])
        # One frame decides which values count. Frames that lack any of those sit this step out.
        seen = np.isfinite(frames).any(axis=(1, 2))
        known = np.isfinite(frames[np.argmax(seen * rng.random(len(frames)))])
        usable = ~np.any(np.isnan(frames) & known, axis=(1, 2))
        held_out = rng.random(len(known)) < HELD_OUT

        def task(count: float, among: np.ndarray) -> Task:
            among = among & known.any(axis=1)
            chosen = draw_points(rng, among * data.weights * self._crowding, int(np.ceil(count)))
            values = np.where(usable[:, None, None] & known[chosen], frames[:, chosen], 0) / usable.mean() ** 0.5
            rows = values.reshape(len(frames), -1).T.astype(np.float32)
            importance = known[chosen] / np.sqrt(self._crowding[chosen, None])
            return Task(data.points[chosen], rows, importance.reshape(-1, 1).astype(np.float32))

        return task(FITTED_PER_UNKNOWN * unknowns, ~held_out), task(unknowns, held_out)


@eqx.filter_jit
def _held_out_error(
    basis: Basis, fitted: Task, scored: Task, ridge: float
) -> tuple[Float[Array, ""], Float[Array, ""]]:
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
