"""dinosaur's shallow-water equations, with the reference's truncation and its RK222 steps."""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dinosaur.coordinate_systems import CoordinateSystem
from dinosaur.layer_coordinates import LayerCoordinates
from dinosaur.shallow_water import ShallowWaterEquations, State
from dinosaur.spherical_harmonic import Grid, uv_nodal_to_vor_div_modal
from dinosaur.time_integration import ImExButcherTableau, ImplicitExplicitODE, imex_runge_kutta
from jaxtyping import Array, Float, PyTree

from .stepping import Step, repeated, trajectory

SPARE_DEGREES = 2  # a wind reaches one degree beyond its vorticity, and dinosaur drops the last
GAMMA = 1 - 0.5**0.5
DELTA = 1 - 0.5 / GAMMA
RK222 = ImExButcherTableau(
    a_ex=[[GAMMA], [DELTA, 1 - DELTA]],
    a_im=[[0, GAMMA], [0, 1 - GAMMA, GAMMA]],
    b_ex=[DELTA, 1 - DELTA, 0],
    b_im=[0, 1 - GAMMA, GAMMA],
)


class Layer(NamedTuple):
    """A layer of water on the unit sphere, and how finely it is solved."""

    latitudes: int
    dt: float
    hyperviscosity: float
    rotation: float
    gravity: float
    depth: float


class Scheme:
    """States hold spherical harmonics, in the reference's units."""

    def __init__(self, layer: Layer) -> None:
        count = layer.latitudes
        degrees = layer.latitudes - 1  # as many as Dedalus keeps
        self.layer = layer
        self.nodes, self._padded = (
            Grid(degrees, degrees + SPARE_DEGREES, 2 * rings, rings) for rings in (count, 3 * count // 2)
        )
        self._equations = ShallowWaterEquations(
            CoordinateSystem(self._padded, LayerCoordinates(1)),
            SimpleNamespace(angular_velocity=layer.rotation),
            orography=None,
            reference_potential=np.array([layer.gravity * layer.depth]),
        )

    def state(self, vorticity: Array, divergence: Array, height: Array) -> State:
        return self._truncated(
            self.nodes.to_modal(State(vorticity[None], divergence[None], self.layer.gravity * height[None]))
        )

    def balanced(self, jet: Float[Array, "1 lat"]) -> State:
        wind = jnp.broadcast_to(jet, (1, *self.nodes.nodal_shape))
        vorticity, divergence = self._truncated(uv_nodal_to_vor_div_modal(self.nodes, wind, 0 * wind))
        imbalance = self._explicit(State(vorticity, divergence, 0 * divergence)).divergence
        return State(vorticity, divergence, self._padded.inverse_laplacian(imbalance))

    def stepper(self, steps: int) -> Step:
        dt = self.layer.dt
        equations = self._equations
        ode = ImplicitExplicitODE.from_functions(self._explicit, equations.implicit_terms, equations.implicit_inverse)
        inviscid = imex_runge_kutta(RK222, ode, dt)
        damping = np.exp(-dt * self.layer.hyperviscosity * self._padded.laplacian_eigenvalues**2)
        return repeated(lambda state: jax.tree.map(lambda part: damping * part, inviscid(state)), steps)

    def fields(self, state: State) -> Float[Array, "2 *frames lon lat"]:
        layers = jnp.stack([state.vorticity, state.potential / self.layer.gravity])
        return self.nodes.to_nodal(layers).squeeze(-3)

    def _explicit(self, state: State) -> State:
        return self._truncated(self._equations.explicit_terms(state))

    def _truncated(self, modes: PyTree) -> PyTree:
        return self._padded.clip_wavenumbers(modes, SPARE_DEGREES)


@partial(jax.jit, static_argnums=(0, 1, 2))
def solve(
    layer: Layer, steps: tuple[int, ...], frames: int, wind: Float[Array, "1 lat"], bumps: Float[Array, "batch lon lat"]
) -> Float[Array, "batch 2 frames lon lat"]:
    """Vorticity and height. So many `steps` lead to the first frame, and to each next one."""
    scheme = Scheme(layer)
    jet = scheme.balanced(wind)
    to_first, to_next = map(scheme.stepper, steps)

    def one(bump: Array) -> Array:
        return scheme.fields(trajectory(to_first, to_next, jet + scheme.state(0 * bump, 0 * bump, bump), frames))

    return jax.vmap(one)(bumps)
