"""Our FNO beside neuraloperator's on navier-stokes, at equal size, batch, rate and steps."""

import fno
from timing import generated, rounded

import enfpde

STEPS = 1000


def measure():
    dataset = generated("navier-stokes")
    peer = fno.error_after(STEPS, "steps", dataset.encoding["source"])["t_in"]
    training = {"steps": STEPS, "batch": fno.BATCH, "learning_rate": fno.RATE}
    settings = {"fit.fno": {"modes": 8, "width": 32, "layers": 4, "one_step": training}}
    run = enfpde.fit(dataset, model="fno", name="fno-parity", settings=settings)
    ours = enfpde.evaluate(run).set_index(["method", "split"]).mse_t_in["fno", "test"].item()
    return {"steps": STEPS, "our t_in": rounded(ours), "peer t_in": rounded(peer), "ratio": rounded(ours / peer)}
