"""Where JAX computes: each batch is split over all devices, of one host or of several.

Every process draws the same batches and holds the same weights. Only the first writes to the run.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import gcd

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import ArrayLike, PyTree

from enfpde.messages.errors import ComputationError, InputError
from enfpde.messages.options import Option

CPU_ROOM = 2**30  # bytes of examples that stay in memory


def join_hosts(coordinator: str | None, process: str | None) -> None:
    """Join the other processes of a fit. This must come before any computation."""
    if coordinator is None:
        if process is not None:
            raise InputError(f"{Option.PROCESS} needs {Option.COORDINATOR} HOST:PORT, the address of process 0.")
        return
    if not re.fullmatch(r".+:\d+", coordinator):
        raise InputError(f"{Option.COORDINATOR} takes HOST:PORT, as in node1:9876, not {coordinator!r}.")
    index = count = None
    if process is not None:
        numbers = re.fullmatch(r"(\d+)/(\d+)", process)
        if numbers is None or int(numbers[1]) >= int(numbers[2]):
            raise InputError(f"{Option.PROCESS} takes I/N with I from 0 to N − 1, as in 0/2, not {process!r}.")
        index, count = map(int, numbers.groups())
    jax.config.update("jax_enable_preemption_service", False)  # which would swallow SIGTERM
    try:
        jax.distributed.initialize(coordinator, count, index, coordinator_bind_address=coordinator)
    except ValueError as error:
        raise InputError(f"No scheduler says which process this is ({error}). Add {Option.PROCESS} I/N.") from None


def leads() -> bool:
    return jax.process_index() == 0


def agree_on(value: float) -> float:
    """Return the first process's value, so that rounding cannot make the processes decide differently."""
    return value if jax.process_count() == 1 else float(multihost_utils.broadcast_one_to_all(np.float32(value)))


def wait_for_all() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("enfpde")


def describe_device() -> str:
    device = jax.devices()[0]
    count = jax.device_count()
    name = "the CPU" if device.platform == "cpu" else f"the {device.platform.upper()} {device.device_kind}"
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return name if count == 1 else f"{name}, as {count} devices{hosts}"


def memory_size() -> int:
    """Return the memory of one device, in bytes."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total


def room_for_data() -> int:
    """Return the bytes of training data that a device keeps. On a CPU the rest of the fit needs the same memory."""
    host = psutil.virtual_memory().total
    room = min(CPU_ROOM, host // 8) if jax.default_backend() == "cpu" else min(memory_size() // 3, host // 4)
    return int(agree_on(room))


@contextmanager
def within_memory(work: str, setting: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        raise ComputationError(
            f"{work} ran out of memory on {describe_device()}. Fit again with {Option.OVERWRITE} and a lower {setting}."
        ) from None


class Replicas:
    """The devices that run one program, each on its share of every batch: as many as divide it evenly."""

    def __init__(self, batch: int) -> None:
        self.count = gcd(jax.device_count(), batch)
        devices = jax.devices() if self.count > 1 else jax.local_devices()[:1]
        self._mesh = Mesh(np.reshape(devices, (self.count, -1)), ("shares", "copies"))

    @property
    def unused(self) -> str | None:
        """What to tell a user whose devices would idle. A CPU's cores are not worth the word."""
        if self.count == jax.device_count() or (jax.default_backend() == "cpu" and jax.process_count() == 1):
            return None
        return f"a batch divides among only {self.count} of {jax.device_count()} devices."

    def copied(self, tree: PyTree) -> PyTree:
        """Copy a tree to every device."""

        def place(leaf: ArrayLike) -> jax.Array:
            return jax.make_array_from_callback(np.shape(leaf), self._sharding(), np.asarray(leaf).__getitem__)

        return jax.tree.map(place, tree)

    def compiled(self, function: Callable, arguments: tuple) -> jax.stages.Compiled:
        """Compile a function whose arguments and results are `copied`."""
        return jax.jit(function, out_shardings=self._sharding()).lower(*arguments).compile()

    def mean(self, function: Callable[[PyTree], PyTree], batch: PyTree, axes: PyTree) -> PyTree:
        """Return the mean of a function over the devices' shares of the batch. The `axes` are as for `vmap`."""
        if self.count == 1:
            return function(batch)

        def shared_out(leaf: jax.Array) -> jax.Array:
            shares = self._pinned(leaf).reshape(self.count, len(leaf) // self.count, *leaf.shape[1:])
            return self._pinned(shares, "shares")

        def part(axis: int | None, tree: PyTree) -> PyTree:
            return tree if axis is None else jax.tree.map(shared_out, tree)

        # Not `shard_map`, under which diffrax has no gradient.
        results = jax.vmap(function, (axes,))(jax.tree.map(part, axes, batch, is_leaf=lambda axis: axis is None))
        # As one vector, since the cores of a CPU would wait for each other once for each array.
        vectors = jax.vmap(lambda result: ravel_pytree(result)[0])(results)
        _, unflatten = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], results))
        return unflatten(self._pinned(self._pinned(vectors, "shares").mean(axis=0)))

    def _sharding(self, *names: str) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*names))

    def _pinned(self, leaf: jax.Array, *names: str) -> jax.Array:
        return jax.lax.with_sharding_constraint(leaf, self._sharding(*names))


def local(tree: PyTree) -> PyTree:
    """This process's own copy, of arrays that all devices hold."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0) if isinstance(leaf, jax.Array) else leaf, tree)
