import pytest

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
reconstruction = { steps = 48, batch = 2, points = 16 }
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
    lasting_cli("generate", tiny)
    message = lasting_cli("fit", "--geometry", "torus").stderr
    assert "finished last on the torus: tiny" in message and "Fitting tiny-anchored-translation-s0 on the " in message
    return lasting_cli
