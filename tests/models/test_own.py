"""A user's own module is trained, scored and opened again, and a run never executes anything that it holds."""

import json
import re
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path
from unittest.mock import patch

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde

MANUAL = (Path(__file__).parents[2] / "docs/own-model.md").read_text(encoding="utf-8")
RESNET = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
BRIEF = ("--set=fit.resnet.width=8", "--set=fit.resnet.one_step.steps=300")


def wave(phase, time):
    return np.sin(2 * np.pi * (np.arange(16) / 16 - phase - np.reshape(time, (-1, 1)) / 16))


class Stencil(eqx.Module):
    """It has a function and an array of integers among its parts, neither of which can learn."""

    offsets: jax.Array
    mlp: eqx.nn.MLP

    def __init__(self, shape, *, key, activation=jnp.tanh):
        self.offsets = jax.random.permutation(key, jnp.arange(-1, 2))
        self.mlp = eqx.nn.MLP(3, shape.outputs, 16, 1, activation, key=key)

    def __call__(self, inputs):
        return jax.vmap(self.mlp)(inputs[(jnp.arange(len(inputs))[:, None] + self.offsets) % len(inputs), 0])


@pytest.fixture(scope="module")
def workspace(shared_cli):
    waves = np.array([wave(phase, np.arange(6)) for phase in np.random.default_rng(0).random(20)])
    data = xr.Dataset({"u": (("trajectory", "time", "x"), waves)}, {"time": np.arange(6.0), "x": np.arange(16) / 16})
    enfpde.import_data(data, "waves", periodic="x", workdir=shared_cli.folder)
    data.isel(trajectory=-1, time=[0]).to_netcdf(shared_cli.folder / "now.nc")
    (shared_cli.folder / "resnet.py").write_text(RESNET)
    shared_cli("fit", "waves", "--model", "{}/resnet.py", "--name", "mine", *BRIEF)
    shared_cli.truth = waves[-1, 3]
    return shared_cli


def test_the_manuals_model_learns_and_is_scored_beside_the_baselines(workspace, undrawn):
    rows = pd.DataFrame(
        json.loads(workspace("evaluate", "mine", "--model", "{}/resnet.py", "--json").stdout)["results"]
    )
    errors = rows.query("split == 'test'").set_index("method").mse_t_in
    assert errors["resnet"] < 0.02 * errors["persistence"]
    assert json.loads((workspace.folder / "runs/mine/run.json").read_text())["fit"]["resnet"]["width"] == 8


def test_a_run_needs_its_code_again_and_takes_none_from_its_folder(workspace, tmp_path):
    copy = workspace.copied_to(tmp_path)
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    (copy.folder / "runs/mine/resnet.py").write_text(trap + RESNET)
    forecast = ("forecast", "mine", "--from", "{}/now.nc", "--times", 3, "--out", "{}/out.nc")
    assert "--model resnet.py" in copy(*forecast, expect=2).stderr
    assert "has changed" in copy(*forecast, "--model", "{}/runs/mine/resnet.py", expect=2).stderr
    assert not (tmp_path / "ran").exists()

    (copy.folder / "renamed.py").write_text(f"# Only a comment is new.\n{RESNET}")
    copy(*forecast, "--model", "{}/renamed.py")
    np.testing.assert_allclose(xr.load_dataset(copy.folder / "out.nc").u[0], workspace.truth, atol=0.15)


def test_a_fit_does_not_pass_off_an_old_run_for_changed_code(workspace, tmp_path):
    copy = workspace.copied_to(tmp_path)
    (copy.folder / "resnet.py").write_text(RESNET.replace("gelu", "relu"))
    assert "fit.code" in copy("fit", "waves", "--model", "{}/resnet.py", "--name", "mine", *BRIEF, expect=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("jnp.moveaxis(last(hidden), 0, -1)", "last(hidden)", r"returns \(1, 16\) .* must return \(16, 1\)"),
        ("jnp.moveaxis(inputs, -1, 0)", "inputs", r"fails on an input of shape \(16, 3\).* at line 19"),
        ("shape.inputs", "shape.channels", "cannot be made for StepShape.* AttributeError at line 10"),
        ("width=16", "width", "no default for width"),
        ("MODEL = ResNet", "", "must set MODEL"),
        ("import jax\n", "import jax(\n", "SyntaxError at line 2"),
    ],
)
def test_a_mistake_is_named_before_any_training_and_leaves_no_run(workspace, old, new, says):
    (workspace.folder / "faulty.py").write_text(RESNET.replace(old, new))
    refusal = workspace("fit", "waves", "--model", "{}/faulty.py", "--name", "faulty", expect=2).stderr
    assert re.search(says, refusal) and "one_step" not in refusal
    assert not (workspace.folder / "runs/faulty").exists()


def test_a_class_or_an_installed_package_serves_as_a_file_does(workspace):
    def forecast(model):
        return model.forecast(workspace.folder / "now.nc", 3).u[0]

    def fit(model, name):
        settings = {f"fit.{name}.one_step.steps": 300, "fit.anomalies": False}
        return enfpde.fit("waves", model=model, name=name, seed=3, settings=settings, workdir=workspace.folder)

    found = forecast(fit(Stencil, "Stencil"))
    np.testing.assert_allclose(found, workspace.truth, atol=0.15)
    xr.testing.assert_equal(forecast(enfpde.load("Stencil", model=Stencil, workdir=workspace.folder)), found)

    offered = EntryPoints([EntryPoint("offered", f"{__name__}:Stencil", "enfpde.models")])
    with patch("enfpde.models.registry.entry_points", return_value=offered):
        fit("offered", "offered")
        xr.testing.assert_equal(forecast(enfpde.load("offered", workdir=workspace.folder)), found)
