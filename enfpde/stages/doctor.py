"""What this installation has, and how to get what it lacks."""

import platform
import shutil
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from enfpde.messages.errors import EnfpdeError
from enfpde.stages.generate.solvers import solver_version
from enfpde.training.devices import describe_device
from enfpde.workspace.workers import processes

LIBRARIES = ("enfpde", "jax", "equinox", "optax", "diffrax", "exponax", "dinosaur", "zarr", "xarray")
SOLVERS = {
    "py-pde": ("heat-plane", "navier-stokes"),
    "Dedalus": ("heat-sphere", "shallow-water", "convection"),
    "scikit-fem": ("obstacle",),
}


def diagnose(workdir: Path) -> Iterator[tuple[str, str]]:
    yield "Python", platform.python_version()
    yield from ((library, version(library)) for library in LIBRARIES)
    yield "Device", _device()
    if workdir.is_dir():
        yield "Disk", f"{shutil.disk_usage(workdir).free / 1e9:.0f} GB free in {workdir.resolve()}"
    for solver, problems in SOLVERS.items():
        try:
            with processes(1) as pool:
                found = pool.call(solver_version, problems[0], {})
            yield solver, f"{found}; works, for {', '.join(problems)}"
        except EnfpdeError as error:
            yield solver, f"missing. It is the reference solver for {', '.join(problems)}. {error}"


def _device() -> str:
    device = describe_device()
    if device == "the CPU" and shutil.which("nvidia-smi"):
        return "the CPU, though there is an NVIDIA driver. To use it: `make install EXTRAS='dedalus cuda'`."
    return device
