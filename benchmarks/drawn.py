"""Default fits of problems that are drawn at random, against the best possible answer: drawn.py FIRST LAST

The truth is a Gaussian process, or the square of one, so conditioning on its own covariance gives an oracle. Its family
is not the model's: lengths and spreads vary by place, and its spectrum and memory are no Matérn's. A problem passes if
in each task the MSE is at most 1.3 times the oracle's, and the 90% interval covers 80 to 97%.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import enfpde

RESULT = Path(__file__).resolve().parent / "results" / "drawn.json"
FRAMES, LEARNED, HISTORY, LEAD = 440, 300, 4, 2
NEW_PLACES, WAVES = 12, 400
ROOT_MEAN = 3.0  # of the square root of a skewed field


class Problem:
    """Each wave has its own memory, which is shorter for shorter waves, as it is in a fluid."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.on_sphere, self.skewed, self.uneven = (bool(seed >> bit & 1) for bit in range(3))
        self.stations = int(rng.choice([20, 45]))
        self.noise = float(rng.choice([0.1, 0.3]))
        self.gaps = float(rng.choice([0, 0.25]))
        self.cycles = [[], [12], [6, 42]][rng.integers(3)]

        unit = rng.random((self.stations + NEW_PLACES, 2))
        unit[self.stations :] = 0.15 + 0.7 * unit[self.stations :]
        if self.on_sphere:
            lon = 2 * np.pi * unit[:, 0]
            lat = np.arcsin(2 * unit[:, 1] - 1)
            self.places = pd.DataFrame({"lon": np.degrees(lon), "lat": np.degrees(lat)})
            points = 0.4 * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        else:
            self.places = pd.DataFrame(50 * unit, columns=["x", "y"])
            points = unit
        self.spread = np.exp(self.uneven * 0.5 * np.sin(4 * points[:, 0]))
        warped = points + self.uneven * 0.3 * points**2

        numbers = rng.normal(size=(WAVES, points.shape[1])) * np.exp(rng.normal(1, 0.5, (WAVES, 1)))
        self.waves = self.spread[:, None] * np.exp(1j * warped @ numbers.T) / np.sqrt(WAVES)
        self.steps = np.exp(-rng.choice([0.02, 0.06]) * np.linalg.norm(numbers, axis=1))
        amplitudes = rng.normal(size=(FRAMES, WAVES)) + 1j * rng.normal(size=(FRAMES, WAVES))
        for frame in range(1, FRAMES):
            amplitudes[frame] = self.steps * amplitudes[frame - 1] + np.sqrt(1 - self.steps**2) * amplitudes[frame]
        self.usual = sum(
            (0.5 * np.sin(2 * np.pi * np.arange(FRAMES) / cycle) for cycle in self.cycles), np.zeros(FRAMES)
        )
        self.anomalies = (amplitudes @ self.waves.T).real + self.noise * rng.normal(size=(FRAMES, len(points)))
        self.read = (rng.random(self.anomalies.shape) >= self.gaps) & (np.arange(len(points)) < self.stations)

    def describe(self):
        names = ("on_sphere", "skewed", "uneven", "stations", "noise", "gaps", "cycles")
        return {name: getattr(self, name) for name in names}

    def value(self, frames, anomalies, variance=0.0):
        """Return the expected value of the field, from the mean and variance of its anomaly."""
        gaussian = self.usual[frames] + anomalies
        return (ROOT_MEAN + gaussian) ** 2 + variance if self.skewed else gaussian

    def table(self, first, end):
        frames, places = np.nonzero(self.read[first:end])
        values = self.value(first + frames, self.anomalies[first + frames, places])
        return self.places.iloc[places].assign(time=first + frames, u=values)

    def oracle(self, first, end, frame, places):
        frames, read = np.nonzero(self.read[first:end])
        frames = np.append(first + frames, np.full(len(places), frame))
        rows = np.append(read, places)
        lags = abs(frames[:, None] - frames)
        count = len(read)
        by_lag = np.array([(self.waves * self.steps**lag @ self.waves.conj().T).real for lag in range(lags.max() + 1)])
        covariance = by_lag[lags, rows[:, None], rows] + self.noise**2 * np.eye(len(rows))
        gain = np.linalg.solve(covariance[:count, :count], covariance[:count, count:]).T
        variance = np.diag(covariance[count:, count:] - gain @ covariance[:count, count:])
        return self.value(frame, gain @ self.anomalies[frames[:count], read], variance)


def scores(problem, workdir, starts=30):
    """Return for each task the MSE over the oracle's, and the share of the truth between the 5% and 95% quantiles."""
    geometry = "sphere" if problem.on_sphere else None
    enfpde.import_data(problem.table(0, LEARNED), "drawn", cycle=problem.cycles, geometry=geometry, workdir=workdir)
    model = enfpde.fit("drawn", workdir=workdir)
    stations = np.arange(problem.stations)
    rows = []
    tasks = {"new places": (0, problem.stations + np.arange(NEW_PLACES)), "ahead": (LEAD, stations)}
    for end in np.linspace(LEARNED + HISTORY, FRAMES - LEAD, starts).astype(int):
        readings = problem.table(end - HISTORY, end)
        for task, (lead, places) in tasks.items():
            frame = end - 1 + lead
            found = model.forecast(readings, leads=lead, at=problem.places.iloc[places], quantiles=[0.05, 0.95]).isel(
                time=0
            )
            truth = problem.value(frame, problem.anomalies[frame, places])
            squares = {
                "ours": (found.u - truth) ** 2,
                "oracle": (problem.oracle(end - HISTORY, end, frame, places) - truth) ** 2,
            }
            rows.append(
                pd.DataFrame(squares | {"covers": (found.u_q05 <= truth) & (truth <= found.u_q95), "task": task})
            )
    means = pd.concat(rows).groupby("task").mean()
    return pd.DataFrame({"ratio": means.ours / means.oracle, "covers": means.covers})


def passes(found):
    return bool((found.ratio <= 1.3).all() and found.covers.between(0.8, 0.97).all())


if __name__ == "__main__":
    results = []
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        problem = Problem(seed)
        began = time.process_time()
        with tempfile.TemporaryDirectory() as workdir:
            found = scores(problem, workdir)
        figures = {"passes": passes(found), "cpu_seconds": round(time.process_time() - began)}
        results.append({"seed": seed} | problem.describe() | found.round(3).to_dict("index") | figures)
        print(results[-1], flush=True)
        RESULT.write_text("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")
    print(f"{sum(each['passes'] for each in results)} of {len(results)} pass")
