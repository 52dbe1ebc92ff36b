"""A phase of training: which weights learn, from what, and how they are judged."""

from abc import ABC, abstractmethod
from math import ceil
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from pydantic import Field, model_validator

from enfpde.configuration.settings import Settings

if TYPE_CHECKING:
    import optax

MAX_STEPS = 10**8
MAX_BATCH_POINTS = 2**22

Model = TypeVar("Model")
Loss = tuple[Float[Array, ""], Float[Array, ""]]  # what is minimised, and the MSE that is logged


class PhaseSettings(Settings):
    steps: int = Field(ge=0, le=MAX_STEPS)
    batch: int = Field(ge=1, le=4096)
    learning_rate: float = Field(gt=0)
    passes: float | None = Field(None, gt=0)  # over the data, after which it stops short of `steps`
    share: float = Field(1.0, gt=0)  # of `fit.seconds`, against the other phases'
    optimiser: Literal["adam", "muon", "soap"] = "adam"
    momentum: float = Field(0.9, ge=0, lt=1)  # a long memory lets weak directions rise above the noise
    weight_decay: float = Field(0.0, ge=0)

    def capped(self, examples: int) -> Self:
        if self.passes is None:
            return self
        return self.model_copy(update={"steps": min(self.steps, ceil(self.passes * examples / self.batch))})


class SampledPhaseSettings(PhaseSettings):
    points: int = Field(ge=1, le=2**16)  # scored in each frame

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.batch * self.points > MAX_BATCH_POINTS:
            raise ValueError(f"batch × points may be {MAX_BATCH_POINTS:,}. Lower one of them.")
        return self


class PhaseData(NamedTuple):
    """All of it goes to the device."""

    examples: PyTree  # arrays and `feed.Rows`, with a training example in each row
    common: PyTree  # what all examples share, such as the points
    val: PyTree


class AbstractPhase(ABC, Generic[Model]):
    """`batch`, `loss` and `validate` are compiled into the loop, so they get their arrays as arguments."""

    name: str
    settings: PhaseSettings
    # As in `vmap`: 0 for the parts of a batch that devices share out, and None for those that each needs whole.
    # The loss of a batch must be the mean of those of its shares.
    batch_axes: PyTree = 0

    @property
    def examples_per_step(self) -> int:
        return self.settings.batch

    @abstractmethod
    def trainable(self, model: Model) -> PyTree:
        """Return the parts of the model that learn."""

    def with_weights(self, weights: PyTree, model: Model) -> Model:
        return eqx.tree_at(self.trainable, model, weights, is_leaf=lambda part: part is None)

    @abstractmethod
    def prepare(self) -> PhaseData:
        """Prepare the examples on the host. This is not called for a phase that is done already."""

    @abstractmethod
    def batch(self, examples: PyTree, common: PyTree, key: PRNGKeyArray) -> PyTree:
        """Make a batch from the examples that were drawn for a step."""

    @abstractmethod
    def loss(self, model: Model, batch: PyTree) -> Loss: ...

    @abstractmethod
    def validate(self, model: Model, val: PyTree) -> Float[Array, ""]:
        """Return an MSE on the val split."""

    def optimiser(self) -> "optax.GradientTransformation":
        """Return the optimiser at its peak learning rate, which the loop scales by its schedule."""
        import optax  # which a forecast should not wait for

        from enfpde.training.soap import soap

        rate = self.settings.learning_rate
        momentum = self.settings.momentum
        decay = self.settings.weight_decay
        if self.settings.optimiser == "adam":
            return optax.adamw(rate, b1=momentum, b2=0.99, weight_decay=decay)
        if self.settings.optimiser == "soap":
            return optax.chain(soap(rate, momentum), optax.add_decayed_weights(-rate * decay))
        return optax.contrib.muon(rate, beta=momentum, weight_decay=decay, muon_weight_dimension_numbers=_matrices)


def _matrices(weights: PyTree) -> PyTree:
    """Muon takes the weight matrices, stacked or not, and Adam the rest."""
    import optax

    def axes(path: jax.tree_util.KeyPath, _: Array) -> optax.contrib.MuonDimensionNumbers | None:
        return optax.contrib.MuonDimensionNumbers(-2, -1) if str(path[-1]) == ".weight" else None

    return jax.tree.map_with_path(axes, weights)
