"""The learned peer: neuraloperator's FNO, predicting the change over one frame."""

import json
import os
import time
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from neuralop.models import FNO

SPLITS = ("train", "val", "test")
HORIZON, BATCH, RATE = 10, 4, 4e-3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build():
    torch.manual_seed(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    return FNO(n_modes=(16, 16), hidden_channels=32, in_channels=1, out_channels=1).to(DEVICE)


@torch.inference_mode()
def forecast(model, starts, frames):
    states = [torch.as_tensor(starts, device=DEVICE)[:, None]]
    for _ in range(frames - 1):
        states.append(states[-1] + model(states[-1]))
    return torch.cat(states, dim=1).cpu().numpy()


def error_after(amount, unit, dataset):
    """t_in, after so many seconds or steps on the frames that enfpde may see. A finished run is not repeated."""
    record = Path(dataset).parents[1] / f"fno-{amount}-{unit}.json"
    if not record.exists():
        splits = {name: xr.open_zarr(dataset, group=name).vorticity[:, :HORIZON].values for name in SPLITS}
        model = build()
        steps = _train(model, torch.as_tensor(splits.pop("train"), device=DEVICE), amount, unit)
        val, test = (float(np.mean((forecast(model, each[:, 0], HORIZON) - each) ** 2)) for each in splits.values())
        record.write_text(json.dumps({"steps": steps, "val t_in": val, "t_in": test}))
    return json.loads(record.read_text())


def _train(model, frames, amount, unit):
    optimiser = torch.optim.AdamW(model.parameters(), RATE)
    rng = np.random.default_rng(0)
    start = time.perf_counter()
    steps = 0
    while (share := {"seconds": time.perf_counter() - start, "steps": steps}[unit] / amount) < 1:
        steps += 1
        optimiser.param_groups[0]["lr"] = RATE * min(steps / 100, 1) * (1 + np.cos(np.pi * share)) / 2
        trajectories = rng.integers(len(frames), size=BATCH)
        times = rng.integers(HORIZON - 1, size=BATCH)
        before, after = (frames[trajectories, times + lead, None] for lead in (0, 1))
        optimiser.zero_grad()
        # The same loss as ours: the root of each example's MSE.
        (before + model(before) - after).square().mean(dim=(1, 2, 3)).sqrt().mean().backward()
        optimiser.step()
    return steps
