"""Where JAX computes: each batch is split over all devices, of one host or of several.

Every process draws the same batches and holds the same weights. Only the first writes to the run.
"""

import re
from math import gcd

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from enfpde.errors import InputError


def join_hosts(coordinator: str | None, process: str | None) -> None:
    """It must come before any computation."""
    if coordinator is None:
        if process is not None:
            raise InputError("--process needs --coordinator HOST:PORT, the address of process 0.")
        return
    if not re.fullmatch(r".+:\d+", coordinator):
        raise InputError(f"--coordinator takes HOST:PORT, as in node1:9876, not {coordinator!r}.")
    index = count = None
    if process is not None:
        numbers = re.fullmatch(r"(\d+)/(\d+)", process)
        if numbers is None or (index := int(numbers[1])) >= (count := int(numbers[2])):
            raise InputError(f"--process takes I/N with I from 0 to N − 1, as in 0/2, not {process!r}.")
    jax.config.update("jax_enable_preemption_service", False)  # which would swallow SIGTERM
    try:
        jax.distributed.initialize(coordinator, count, index, coordinator_bind_address=coordinator)
    except ValueError as error:
        raise InputError(f"No scheduler says which process this is ({error}). Add --process I/N.") from None


def leads() -> bool:
    return jax.process_index() == 0


def agreed(value: float) -> float:
    """The first process's, so that rounding cannot make the processes decide differently."""
    return value if jax.process_count() == 1 else float(multihost_utils.broadcast_one_to_all(np.float32(value)))


def anywhere(holds: bool) -> bool:
    return holds if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.bool(holds)).any())


def wait_for_all() -> None:
    anywhere(False)


def describe_device() -> str:
    device, count = jax.devices()[0], jax.device_count()
    name = "the CPU" if device.platform == "cpu" else f"the {device.platform.upper()} {device.device_kind}"
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return name if count == 1 else f"{name}, as {count} devices{hosts}"


def memory_size() -> int:
    """Of one device, in bytes."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total


class Sharding:
    """For batches like one, which are split along their first axis into as many equal parts as the devices allow."""

    def __init__(self, batch: PyTree, divisible: bool = True) -> None:
        self.parts = gcd(jax.device_count(), *map(len, jax.tree.leaves(batch))) if divisible else 1
        devices = jax.devices() if self.parts > 1 else jax.local_devices()[:1]
        mesh = Mesh(np.reshape(devices, (self.parts, -1)), ("parts", "copies"))
        self.whole, self._split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("parts"))

    def split(self, batch: PyTree) -> PyTree:
        return batch if self.parts == 1 else _placed(batch, self._split)

    def copied(self, tree: PyTree) -> PyTree:
        return _placed(tree, self.whole)


def local(tree: PyTree) -> PyTree:
    """This process's own copy, of arrays that all devices hold."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0) if isinstance(leaf, jax.Array) else leaf, tree)


def _placed(tree: PyTree, sharding: NamedSharding) -> PyTree:
    def place(leaf: jax.Array | np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(leaf.shape, sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(lambda leaf: place(leaf) if isinstance(leaf, jax.Array | np.ndarray) else leaf, tree)
