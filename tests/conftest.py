import gc
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from importlib.metadata import version
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import settings
from jaxtyping import config, install_import_hook

# Compiling is most of these tests' time, and several of them compile the same programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")  # in commands too, whose bytes are compared with this process's
os.environ.setdefault("NUMBA_OPT", "1")  # py-pde compiles for far longer than it solves
for threads in ("OMP_NUM_THREADS", "NPROC"):  # each core has a worker, and idle threads would spin against the other's
    os.environ.setdefault(threads, "1")
os.environ.setdefault("EQX_ON_ERROR", "nan")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile all its sources again
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "True"
gc.set_threshold(100_000)  # as in a command, since tracing makes many objects and frees few
if version("jaxlib").startswith("0.10."):  # whose older code generator is a fifth quicker
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
install_import_hook(["enfpde.geometry", "enfpde.models.paper"], "beartype.beartype")
config.update("jaxtyping_disable", True)  # until a module asks for it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

MOST_MAPPINGS = 30_000  # of memory. Each compiled program adds many, and Linux allows a process 65,530.


def pytest_collection_modifyitems(items):
    """The longest modules first, so that the workers end together."""
    items.sort(key=lambda item: not (item.get_closest_marker("optimised") or item.path.name == "test_manual.py"))


def pytest_runtest_setup(item):
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    if item.get_closest_marker("dedalus") and find_spec("dedalus") is None:
        stop("Dedalus is not installed: run `make install`")
    if item.get_closest_marker("browser") and shutil.which("chromium") is None:
        stop("Chromium is not on the PATH: run `make browser`")


@pytest.fixture(scope="module", autouse=True)
def compiler_effort(request):
    """Tiny programs take longer to optimise than to run. Shapes are checked where the mathematics is tested."""
    config.update("jaxtyping_disable", request.node.get_closest_marker("shapes") is None)
    with _optimising() if request.node.get_closest_marker("optimised") else nullcontext():
        yield
    if (maps := Path("/proc/self/maps")).exists() and len(maps.read_bytes().splitlines()) > MOST_MAPPINGS:
        sys.modules["jax"].clear_caches()


@pytest.fixture
def optimising():
    """For one test that trains for long, among others that mostly compile."""
    with _optimising():
        yield


@contextmanager
def _optimising(wanted=True):
    import jax

    before = os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] == "True"
    jax.config.update("jax_disable_most_optimizations", not wanted)
    with patch.dict(os.environ, JAX_DISABLE_MOST_OPTIMIZATIONS=str(not wanted)):
        yield
    jax.config.update("jax_disable_most_optimizations", before)
    if wanted:
        jax.clear_caches()  # optimised programs round otherwise, and tests compare bytes with other processes'


@pytest.fixture
def undrawn():
    """For tests that never look at a report's pictures, which take most of a tiny evaluation."""
    import matplotlib.pyplot  # noqa: F401, since it cannot be imported once the figure's methods are mocked

    with patch("matplotlib.figure.Figure.savefig"):
        yield


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str


class Cli:
    """Runs commands in one workspace, for which {} stands in their arguments."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, expect=0):
        from enfpde.cli import main

        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err, pytest.raises(SystemExit) as end:
            main(self._line(arguments))
        outcome = Outcome(end.value.code, out.getvalue(), err.getvalue())
        assert outcome.code == expect, outcome.stderr
        return outcome

    def start(self, *arguments, program=("-m", "enfpde"), **options):
        command = [sys.executable, *map(str, program), *self._line(arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def kill_when(self, ready, *arguments, stop=signal.SIGKILL, **options):
        """Start a command, and stop it as soon as `ready()`. Returns its notices."""
        with self.start(*arguments, **options) as process:
            while not ready():
                assert process.poll() is None, f"It ended before it could be killed: {process.stderr.read()}"
                time.sleep(0.002)
            process.send_signal(stop)
            return process.communicate(timeout=60)[1]  # once the workers, which share its pipes, have ended too

    def imported(self, *arguments, name="own"):
        """Import, and open the splits."""
        import xarray as xr

        self("import", *arguments, "--name", name)
        return xr.open_datatree(self.folder / f"data/{name}.zarr", engine="zarr", chunks=None)

    def contents(self, under=""):
        """Those of one dataset or run are without its rank, which depends on what else is there."""
        root, rank = self.folder / under, rb'"rank": \d+' if under else b"^$"
        files = (path for path in root.rglob("*") if path.is_file() and not re.search(r"\.lock$|tfevents", path.name))
        return {path.relative_to(root): re.sub(rank, b"", path.read_bytes()) for path in files}

    def copied_to(self, folder):
        return Cli(shutil.copytree(self.folder, folder, dirs_exist_ok=True))

    def _line(self, arguments):
        return [*(str(each).replace("{}", str(self.folder)) for each in arguments), "--workdir", str(self.folder)]


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(scope="module")
def shared_cli(tmp_path_factory):
    return Cli(tmp_path_factory.mktemp("workspace"))


@pytest.fixture(scope="session")
def lasting_cli(tmp_path_factory):
    return Cli(tmp_path_factory.mktemp("lasting"))


SYMMETRIES = [
    ("plane", "se2"),
    ("plane", "translation"),
    ("torus", "translation"),
    ("box", "translation"),
    ("sphere", "so3"),
    ("sphere", "axial"),
    ("ball", "so3"),
    ("ball", "axial"),
]
NO_SYMMETRIES = [(name, "none") for name in ("plane", "torus", "sphere", "ball")]


def _geometry(request):
    from enfpde.geometry.symmetries import geometry_named, make_geometry

    name, symmetry = request.param
    if name == "box":
        return geometry_named(name, symmetry, x=(0.0, 3.0), y=(-1.0, 1.0), z=(0.0, 2.0), periodic=["x", "z"])
    globe = ((0.0, 360.0), (-90.0, 90.0))
    bounds = {"plane": ((0.0, 3.0), (-1.0, 2.0)), "torus": ((0.0, 3.0), (-1.0, 1.0)), "sphere": globe}
    return make_geometry(name, symmetry, bounds.get(name, (*globe, (0.0, 1.0))))


symmetric = pytest.fixture(_geometry, params=SYMMETRIES, ids="-".join, name="symmetric")
unsymmetric = pytest.fixture(_geometry, params=NO_SYMMETRIES, ids="-".join, name="unsymmetric")
geometry = pytest.fixture(_geometry, params=SYMMETRIES + NO_SYMMETRIES, ids="-".join, name="geometry")


@pytest.fixture
def random_points():
    import numpy as np

    from enfpde.geometry.box import Box
    from enfpde.geometry.sphere import Sphere

    def draw(geometry, count, seed=0):
        rng, domain = np.random.default_rng(seed), geometry.domain
        if isinstance(domain, Box):
            return (rng.uniform(-0.5, 0.5, (count, domain.dim)) * domain.sides).astype(np.float32)
        points = rng.normal(size=(count, 3))
        radii = 1 if isinstance(domain, Sphere) else rng.uniform(0.01, 1, (count, 1)) ** (1 / 3)
        return (radii * points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)

    return draw


@pytest.fixture
def randomised():
    """Outputs start at zero, which would pass any test of equivariance."""
    import jax
    import numpy as np

    def shake(weights, size=0.1):
        rng = np.random.default_rng(0)

        def add_noise(leaf):
            return jax.numpy.asarray(np.asarray(leaf) + size * rng.standard_normal(leaf.shape, np.float32))

        return jax.tree.map(add_noise, weights)

    return shake


TINY = """
[generate]
problem = "navier-stokes"
train = 6
val = 2
test = 2
frames = 5
horizon = 3
equation = { resolution = 12, first_frame = 2, dt = 0.25 }

[fit.anchored]
anchors = 9
context = 3
placements = 2
ode = { width = 4, layers = 1 }
basis = { steps = 12, batch = 1 }
one_step = { steps = 240, batch = 4 }
multi_step = { steps = 0 }

[fit.paper]
latents = 4
context = 4
observed_points = 32
encoded_points = 144
autodecoding = { steps = 20, points = 16 }
decoder = { width = 8 }
encoder = { steps = 1 }
ode = { width = 4, layers = 1 }
reconstruction = { steps = 48, batch = 2, points = 16, optimiser = "adam" }
one_step.steps = 0
multi_step = { steps = 24, batch = 2, frames = 2, noise = 0.01, optimiser = "adam" }
dynamics = { steps = 24, batch = 2, points = 16 }
joint = { steps = 12, batch = 2, points = 16 }

[fit.dino]
code = 24
decoder = { width = 32, layers = 1 }
ode = { width = 8, layers = 1 }
reconstruction = { steps = 400, batch = 4, points = 128 }
dynamics = { steps = 24, batch = 2 }

[fit.fno]
modes = 2
width = 4
layers = 1
one_step.steps = 100

[fit.gfno]
modes = 2
width = 2
layers = 1
one_step = { steps = 100, optimiser = "adam" }

[fit.cnode]
width = 4
layers = 1
one_step = { steps = 100, optimiser = "adam" }

[fit.transolver]
width = 4
layers = 1
slices = 2
reach = 1
one_step = { steps = 100, optimiser = "adam" }
"""


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A recipe that takes seconds."""
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def tiny_run(lasting_cli, tiny):
    """A workspace with that recipe's dataset and default run. Tests change only their copies of it."""
    import jax

    jax.clear_caches()  # an optimised module may be the first to ask, and other modules compare their bytes with these
    with _optimising(wanted=False):
        lasting_cli("generate", tiny)
        message = lasting_cli("fit", "--geometry", "torus").stderr
    assert "finished last on the torus: tiny" in message and "Fitting tiny-anchored-translation-s0 on the " in message
    return lasting_cli
