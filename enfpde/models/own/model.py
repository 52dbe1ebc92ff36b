"""A user's Equinox module as an operator, with its keyword arguments as settings."""

import inspect
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree
from pydantic import create_model

from enfpde.configuration.own_code import describe_failure
from enfpde.configuration.settings import Settings
from enfpde.messages.errors import InputError
from enfpde.models.base import ModelKind
from enfpde.models.stepping.base import AbstractOperator, Frame, Known, NodeChannels, Nodes
from enfpde.models.stepping.training import stepping_kind
from enfpde.training.phase import PhaseSettings

TRAINING = PhaseSettings(steps=6000, batch=2, learning_rate=5e-3)  # as FNO has, so that the two compare
CONSTRUCTOR = "`__init__(self, shape, *, key)`, and a default for any further argument"


class StepShape(NamedTuple):
    """The shapes that a model of your own must take and give. It maps (*grid, inputs) to (*grid, outputs).

    Example:
        >>> shape = nn.StepShape(grid=(64, 32), periodic=(True, False), inputs=5, outputs=2)
        >>> (*shape.grid, shape.outputs)
        (64, 32, 2)
    """

    grid: tuple[int, ...]  # the nodes along each axis. Scattered points make one axis.
    periodic: tuple[bool, ...]  # whether the ends of each axis join
    inputs: int  # at each node: the scaled fields, then any drivers, and then the node's position
    outputs: int  # at each node: the change of each scaled field over one frame


class OwnOperator(AbstractOperator):
    """A user's module in three parts, since only arrays can be stored, and only those of floats can learn."""

    weights: PyTree
    integers: PyTree
    skeleton: PyTree = eqx.field(static=True)

    @classmethod
    def of(
        cls, network: type, settings: Settings, nodes: Nodes, ports: NodeChannels, *, key: PRNGKeyArray
    ) -> "OwnOperator":
        shape = StepShape(nodes.shape, nodes.periodic, sum(ports), ports.channels)
        keywords = settings.model_dump(exclude={"one_step"})
        arrays, skeleton = eqx.partition(_checked_instance(network, shape, key, keywords), eqx.is_array)
        weights, integers = eqx.partition(arrays, eqx.is_inexact_array)
        return cls(weights, integers, _Unhashed(skeleton))

    @property
    def learned(self) -> PyTree:
        return self.weights

    def change(
        self, frame: Frame, known: Known, chart: Float[Array, "*shape chart"], gap: Float[ArrayLike, ""]
    ) -> Frame:
        network = eqx.combine(self.weights, self.integers, self.skeleton.tree)
        return gap * network(jnp.concatenate([frame, known(0.0), chart], axis=-1))


class _Unhashed:
    """Holds a tree that may have lists in it, where JAX needs something that it can hash."""

    def __init__(self, tree: PyTree) -> None:
        self.tree = tree


@cache
def own_kind(network: type) -> ModelKind:
    """Describe a user's model to `fit`."""
    if not (issubclass(network, eqx.Module) and "__call__" in dir(network)):
        raise InputError(f"{network.__name__} must be an `equinox.Module` that has a method `__call__`.")
    architecture = create_model("Architecture", __base__=Settings, **_keywords_of(network))
    settings = create_model("OwnSettings", __base__=architecture, one_step=(PhaseSettings, TRAINING))
    return stepping_kind(settings, architecture, partial(OwnOperator.of, network))._replace(
        size_setting="one_step.batch"
    )


def _keywords_of(network: type) -> dict[str, Any]:
    """Return the type and the default of each further argument of the constructor."""
    parameters = dict(inspect.signature(network).parameters)
    if parameters.pop("key", None) is None or not parameters:
        raise InputError(f"{network.__name__} needs {CONSTRUCTOR}.")
    _, *keywords = parameters.values()
    for keyword in keywords:
        if keyword.default is keyword.empty:
            raise InputError(f"{network.__name__} has no default for {keyword.name}. It needs {CONSTRUCTOR}.")
    # A run can record only plain values, so an argument such as an activation function keeps its default.
    plain = [keyword for keyword in keywords if isinstance(keyword.default, int | float | str)]
    return {keyword.name: (type(keyword.default), keyword.default) for keyword in plain}


def _checked_instance(network: type, shape: StepShape, key: PRNGKeyArray, keywords: dict[str, Any]) -> eqx.Module:
    """Make the user's module, and refuse it unless it maps the inputs' shape to the outputs'. Nothing is computed."""
    name = network.__name__
    file = Path(network.__call__.__code__.co_filename)
    given = (*shape.grid, shape.inputs)
    wanted = (*shape.grid, shape.outputs)
    try:
        instance = network(shape, key=key, **keywords)
    except Exception as error:
        raise InputError(f"{name} cannot be made for {shape}. {describe_failure(error, file)}") from error
    try:
        result = eqx.filter_eval_shape(instance, jax.ShapeDtypeStruct(given, jnp.float32))
    except Exception as error:
        raise InputError(
            f"{name} fails on an input of shape {given}, which is (*grid, inputs). {describe_failure(error, file)}"
        ) from error
    found = getattr(result, "shape", type(result).__name__)
    if found != wanted:
        raise InputError(
            f"{name} returns {found} for an input of shape {given}. It must return {wanted}, which is (*grid, outputs)."
        )
    if not any(map(eqx.is_inexact_array, jax.tree.leaves(instance))):
        raise InputError(f"{name} has no arrays of floats, so it has nothing to learn.")
    return instance
