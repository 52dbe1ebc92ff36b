"""The form `operator`: a network from a design's static fields and parameters to its field, on a regular grid."""

from itertools import product
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.grid import Grid
from enfpde.geometry.kriging import Kriging
from enfpde.inference.normaliser import Normaliser
from enfpde.models.anchored.steady.forecaster import AbstractSteadyModel, Design, Prediction, Predictor
from enfpde.models.anchored.steady.network import OperatorNetwork
from enfpde.models.anchored.steady.waves import Waves

PATCH_POINTS = 27  # around each point, whose static values tell where an interface crosses its cell


class Canvas(NamedTuple):
    """What the network needs to know of the grid, which is the same for all designs."""

    waves: Waves
    padding: tuple[Int[Any, " padded_nodes"], ...]  # the node whose value each place of a padded axis has
    maps: Float[Any, "maps points"]  # by which the network knows one place from another
    support: Int[Any, " support"]

    @classmethod
    def of(cls, grid: Grid, support: Int[np.ndarray, " support"], mean: Float[np.ndarray, "support channels"]) -> Self:
        reach = int(round(PATCH_POINTS ** (1 / len(grid.axes))) // 2)
        padding = tuple(
            np.pad(np.arange(len(nodes)), reach, "wrap" if axis in grid.periodic else "edge")
            for axis, nodes in grid.axes.items()
        )
        usual = np.zeros((len(grid.coordinates), mean.shape[1] + 1))
        usual[support, :-1] = (mean - mean.mean(axis=0)) / (mean.std(axis=0) + 1e-6)
        usual[support, -1] = 1
        low, high = np.transpose(grid.bounds)
        angles = 2 * np.pi * (grid.coordinates - low) / (high - low)
        angles = angles / np.where(np.isin(list(grid.axes), grid.periodic), 1, 2)
        maps = np.hstack([usual, np.cos(angles), np.sin(angles)]).T
        return cls(Waves.of(grid), padding, maps.astype(np.float32), support)

    def inputs(self, design: Design) -> Float[Array, "inputs points"]:
        """Return what the network sees at each point: the static fields around it, the maps and the parameters."""
        shape = self.waves.shape
        padded = jnp.asarray(design.static).T.reshape(-1, *shape)
        for axis, nodes in enumerate(self.padding, 1):
            padded = jnp.take(padded, nodes, axis, mode="clip")
        corners = product(*(range(len(nodes) - size + 1) for nodes, size in zip(self.padding, shape, strict=True)))
        patches = [jax.lax.dynamic_slice(padded, (0, *corner), (len(padded), *shape)) for corner in corners]
        points = self.maps.shape[1]
        parameters = jnp.broadcast_to(design.parameters[:, None], (len(design.parameters), points))
        return jnp.concatenate([jnp.concatenate(patches).reshape(-1, points), self.maps, parameters])

    def apply(self, network: OperatorNetwork, design: Design) -> tuple[Array, Array]:
        """Return the network's two outputs on the support."""
        anomaly, log_error = network(self.inputs(design), self.waves)
        return anomaly[self.support], log_error[self.support]


class OperatorModel(AbstractSteadyModel):
    network: OperatorNetwork
    mean: Float[np.ndarray, "points channels"]
    spread: Float[np.ndarray, " channels"]  # of the designs' fields about that mean, which is the network's unit
    error_scale: Float[np.ndarray, " channels"]  # that makes the 90% interval cover 90% of val

    @classmethod
    def empty(cls, geometry: AbstractGeometry, layers: int) -> Self:
        """Return the structure that weights are loaded into."""
        array = np.zeros(0)
        network = eqx.filter_eval_shape(OperatorNetwork, 1, 1, 1, layers, 1, key=jax.random.key(0))
        return cls(geometry, Kriging.empty(), network, array, array, array)

    @property
    def form(self) -> str:
        return "operator"

    @property
    def learned(self) -> PyTree:
        return self.network

    def canvas(self, normaliser: Normaliser) -> Canvas:
        return Canvas.of(normaliser.study_area.grid, normaliser.study_area.support, self.mean)

    def predictor(self, normaliser: Normaliser) -> Predictor:
        canvas = jax.device_put(self.canvas(normaliser))

        def predict(design: Design) -> Prediction:
            anomaly, log_error = jax.device_get(_apply(canvas, self.network, design))
            return Prediction(self.mean + self.spread * anomaly, (self.error_scale * np.exp(log_error)) ** 2)

        return predict


_apply = jax.jit(Canvas.apply)
