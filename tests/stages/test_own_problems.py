"""A problem that is given as a class, and draws a parameter for each trajectory."""

import shutil

import numpy as np
import pytest
from pydantic import Field

import enfpde

FEW = {"generate": {"train": 4, "val": 1, "test": 1, "frames": 3}}


def decay(power=1, drawn=lambda rng: {"rate": rng.uniform(0.1, 1)}):
    """Defined in a function, so that workers cannot import it: like a class in a notebook."""

    class Decay(enfpde.Problem):
        symmetry = "translation"
        fields = {"u": "1"}  # noqa: RUF012

        dt: float = 1
        frame_interval: float = 1
        rate: float = Field(0.5, gt=0)

        def grid(self):
            return enfpde.Grid("torus", {"x": np.arange(4) / 4, "y": np.arange(4) / 4})

        def draw_parameters(self, rng, split):
            return drawn(rng)

        def sample(self, rng, split):
            return rng.normal(size=(4, 4))

        def solve(self, start, frames):
            return (start * np.exp(-self.rate * self.times(frames))[:, None, None])[None]

    if power == 2:
        Decay.sample = lambda self, rng, split: rng.normal(size=(4, 4)) ** 2
    return Decay


def generate(problem, folder, **more):
    return enfpde.generate(problem, settings=FEW | more, workers=1, workdir=folder)


def test_each_trajectory_is_solved_with_the_parameter_that_the_dataset_keeps(tmp_path):
    first = generate(decay(), tmp_path)["parameters"].train.values.copy()
    shutil.rmtree(tmp_path / "data/decay.zarr/parameters/val/c")
    generate(decay(), tmp_path)
    data = generate(decay(), tmp_path, **{"generate.train": 6})
    assert data["train"].attrs["parameters"] == ["rate"]
    for split in ("train", "val"):
        u, rates = data[split].u.values, data["parameters"][split].values[:, 0]
        np.testing.assert_allclose(np.log(u[:, 0] / u[:, 1]).mean(axis=(1, 2)), rates, rtol=1e-4)
    assert len(np.unique(data["parameters"].train)) == 6 and np.array_equal(data["parameters"].train[:4], first)

    run = enfpde.fit(data, model="fno", preset="smoke", settings={"fit.fno.one_step.steps": 0}, workdir=tmp_path)
    assert run.path.name == "decay-fno-none-s0"
    with pytest.raises(enfpde.InputError, match=r"generate\.source"):
        generate(decay(power=2), tmp_path, **{"generate.train": 6})


@pytest.mark.parametrize(
    ("problem", "says"),
    [
        (dict, "must be a subclass"),
        (enfpde.Problem, "must also define fields, grid"),
        (decay(drawn=lambda rng: {"rat": 1}), "Did you mean 'rate'"),
        (decay(drawn=lambda rng: {"rate": -1}), "greater than 0"),
        (decay(drawn=lambda rng: {"frame_interval": 2}), "at the same times"),
        (decay(drawn=lambda rng: {rng.choice(["rate", "dt"]): 1}), "the same names"),
    ],
)
def test_a_faulty_class_is_refused_and_leaves_no_dataset(tmp_path, problem, says):
    with pytest.raises(enfpde.InputError, match=says):
        generate(problem, tmp_path)
    assert not list(tmp_path.glob("data/*.zarr"))
