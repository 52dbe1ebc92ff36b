"""The settings that an anchored model's weights depend on."""

from typing import Any, Literal, Self

import equinox as eqx
import jax
import numpy as np
from pydantic import Field, model_validator

from enfpde.configuration.settings import Settings
from enfpde.geometry.base import AbstractGeometry, Constellation, Motion, Pose
from enfpde.inference.ensemble.constraints import Constraints
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.support import Support
from enfpde.inference.model import Sizes
from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.anchored.anchors.blocks import BlockMatrix
from enfpde.models.anchored.anchors.dynamics import AnchorNetwork, AnchorOdeSettings, Dynamics
from enfpde.models.anchored.anchors.graph import Graph
from enfpde.models.anchored.anchors.model import AnchoredModel
from enfpde.models.anchored.anchors.poses import Anchors
from enfpde.models.anchored.anchors.prior import Prior
from enfpde.models.anchored.anchors.space import StateSpace

MAX_CONTEXT = 32
MAX_BLOCK_VALUES = 2**22  # the Gram matrix takes about 400 bytes for each
DENSE_ANCHORS = 256  # up to which every anchor hears every other
DENSE_SIZE = 2560  # of a state whose dense covariance is still cheap to factorise


class AnchoredArchitecture(Settings):
    anchors: int | None = Field(None, ge=1, le=2**16)  # chosen on val, by default
    context: int | None = Field(None, ge=1, le=MAX_CONTEXT)
    reach: float = Field(2.0, ge=1.0, le=4.0)  # in spacings
    static: Literal["off", "walls", "mean"] = "off"
    ode: AnchorOdeSettings = AnchorOdeSettings()

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (self.anchors or 0) * (self.context or MAX_CONTEXT) ** 2 > MAX_BLOCK_VALUES:
            raise ValueError(f"anchors × context² may be {MAX_BLOCK_VALUES:,}. Set a small context, or fewer anchors.")
        return self

    def context_for(self, sizes: Sizes) -> int:
        return self.context or min(4 + 4 * sizes.channels, MAX_CONTEXT)

    def drivers(self, sizes: Sizes) -> int:
        return sizes.scalars + self.context_for(sizes) * (sizes.static + sizes.channels * (self.static == "mean"))

    def is_local(self, sizes: Sizes) -> bool:
        """Return whether the model is too large for dense matrices, so that anchors know only their neighbours."""
        anchors = self.anchors or 0
        return anchors > DENSE_ANCHORS or anchors * self.context_for(sizes) > DENSE_SIZE

    def empty(self, geometry: AbstractGeometry, sizes: Sizes) -> AnchoredModel:
        """Return the structure that weights are loaded into."""
        nothing: Any = np.zeros((1, 1), np.float32)
        on_device: Any = jax.ShapeDtypeStruct((1, 1), np.float32)
        context = self.context_for(sizes)
        local = self.is_local(sizes)
        anchors = Anchors(
            geometry,
            Constellation(Pose(nothing, nothing), nothing, Motion(nothing, nothing)),
            nothing,
            1,
            sizes.vectors,
        )
        graph = Graph(on_device, on_device, on_device, on_device)

        def untrained() -> tuple[Basis, AnchorNetwork]:
            key = jax.random.key(0)
            basis = Basis(anchors, context, sizes.channels, key=key)
            return basis, AnchorNetwork(self.ode, graph, context, self.drivers(sizes), key=key)

        basis, network = eqx.filter_eval_shape(untrained)
        space = StateSpace(basis.on(anchors), BlockMatrix.empty() if local else nothing, 0.0, 0.0)
        prior = Prior.of(np.zeros(1))
        dynamics = Dynamics(graph, network, self.ode.steps_per_frame)
        errors = ErrorModel.none(1, 1)
        constraints = Constraints.none()
        return AnchoredModel(errors, constraints, Support.empty(), space, nothing, 0.0, nothing, prior, dynamics)
