"""Meta-learning the basis through the exact inner loop: fit some points of a frame, and score on others.

The basis is local, so each step takes a patch of anchors, and its cost does not depend on how many there are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, ArrayLike, Float, Int, PyTree
from scipy.spatial import KDTree

from enfpde.forecaster import Frames
from enfpde.models.anchored.basis import Basis
from enfpde.models.data import TrainingData, draw_points
from enfpde.training.phase import AbstractPhase, Loss, PhaseSettings

FRAMES = 10
POOLED_VALUES = 2**23  # of frames that are read once and then drawn from
POOLED_WINDOWS = 128
PATCH_SIZE = 640  # unknowns
FEWEST_ANCHORS = 24
VAL_PATCHES = 4
FITTED_PER_UNKNOWN = 2.5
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


@dataclass
class BasisLearning(AbstractPhase[Basis]):
    settings: PhaseSettings  # its batch counts windows of `FRAMES`
    ridge: float
    data: TrainingData
    untrained: Basis

    name = "basis"
    divisible = False

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.data.windows("train", FRAMES)))

    def trainable(self, model: Basis) -> PyTree:
        return model.layers

    def batch(self, rng: np.random.Generator) -> Patch:
        return self._patch(self._train_frames, rng)

    def loss(self, model: Basis, batch: Patch) -> Loss:
        error, penalty = _held_out_error(model, batch, self.ridge)
        return jnp.log(error + SIZE_PENALTY * penalty + 1e-20), error

    def validate(self, model: Basis) -> float:
        return float(np.mean([_held_out_error(model, patch, self.ridge)[0] for patch in self._val_patches]))

    @cached_property
    def _train_frames(self) -> Frames:
        return self._pool("train")

    @cached_property
    def _val_patches(self) -> list[Patch]:
        frames, rng = self._pool("val"), np.random.default_rng(0)
        return [self._patch(frames, rng) for _ in range(VAL_PATCHES)]

    @cached_property
    def _tree(self) -> KDTree:
        return self.untrained.anchors.tree()

    @cached_property
    def _cells(self) -> Int[np.ndarray, " points"]:
        """Each point's nearest anchor."""
        return self._tree.query(self.data.geometry.domain.charted(self.data.points))[1]

    @cached_property
    def _crowding(self) -> Float[np.ndarray, " points"]:
        """Where anchors crowd, so must the points that determine them."""
        spacing = np.asarray(self.untrained.anchors.constellation.spacing)
        return (spacing.max() / spacing)[self._cells] ** 2

    def _pool(self, split: str) -> Frames:
        windows = np.clip(POOLED_VALUES // (FRAMES * self.data.observed.size), self.settings.batch, POOLED_WINDOWS)
        return np.concatenate([stretch.frames for stretch in self.data.spread(split, int(windows), FRAMES)])

    def _patch(self, pool: Frames, rng: np.random.Generator) -> Patch:
        data, basis, tree = self.data, self.untrained, self._tree
        count = min(max(PATCH_SIZE // basis.context, FEWEST_ANCHORS), tree.n)
        (centre,) = self._cells[draw_points(rng, data.weights * self._crowding, 1)]
        anchors = tree.query(tree.data[centre], range(1, count + 1))[1]
        inside = np.flatnonzero(np.isin(self._cells, anchors, kind="table"))
        # The rim of a patch lacks its neighbours, so it is fitted but not scored.
        inner = np.isin(self._cells[inside], anchors[: count if count == tree.n else count // 2])

        frames = pool[rng.integers(len(pool), size=(FRAMES * self.settings.batch, 1)), inside]
        # One frame decides which values count. Frames that lack any of those sit this step out.
        seen = np.isfinite(frames).any(axis=(1, 2))
        known = np.isfinite(frames[np.argmax(seen * rng.random(len(frames)))])
        usable = ~np.any(np.isnan(frames) & known, axis=(1, 2))
        held_out, crowding = inner & (rng.random(len(known)) < HELD_OUT), self._crowding[inside]

        def task(rows: float, among: np.ndarray) -> Task:
            shares = among * known.any(axis=1) * data.weights[inside] * crowding
            chosen = draw_points(rng, shares, int(np.ceil(rows / basis.channels)))
            values = np.where(usable[:, None, None] & known[chosen], frames[:, chosen], 0) / usable.mean() ** 0.5
            importance = (known[chosen] / np.sqrt(crowding[chosen, None])).reshape(-1, 1).astype(np.float32)
            return Task(data.points[inside[chosen]], values.reshape(len(frames), -1).T.astype(np.float32), importance)

        unknowns = count * basis.context
        return Patch(anchors, task(FITTED_PER_UNKNOWN * unknowns, ~held_out), task(unknowns, held_out))


@eqx.filter_jit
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
