"""Score a run beside the baselines, forecasting from frame 0 alone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from pydantic import field_validator

from enfpde import __version__
from enfpde.baselines import BASELINES
from enfpde.baselines.base import Knowledge
from enfpde.console import notice, progress
from enfpde.data.dataset import Dataset
from enfpde.data.sparsity import observe
from enfpde.errors import InputError
from enfpde.files import atomic_write, write_json
from enfpde.forecaster import Forecaster, Leads
from enfpde.model.base import ModelForecaster
from enfpde.report.equivariance import equivariance_error
from enfpde.report.figures import comparison, frames_to_show
from enfpde.report.metrics import Score
from enfpde.report.table import Row
from enfpde.settings import Settings
from enfpde.stages.runs import Run, training_fingerprint
from enfpde.stages.workspace import Workspace, locked

MIN_TRAIN_SCORED = 8


class EvaluateSettings(Settings):
    sparse: tuple[float, ...] = ()

    @field_validator("sparse")
    @classmethod
    def _are_fractions(cls, fractions: tuple[float, ...]) -> tuple[float, ...]:
        for fraction in fractions:
            if not 0 < fraction <= 1:
                hint = f" For {fraction:g}%, use {fraction / 100:g}." if 1 < fraction <= 100 else ""
                raise ValueError(f"--sparse takes a fraction above 0 and at most 1, not {fraction:g}.{hint}")
        return fractions

    @property
    def fractions(self) -> list[float]:
        return sorted({1.0, *self.sparse}, reverse=True)


def evaluate(
    runs: Sequence[Run], settings: EvaluateSettings, workspace: Workspace, data: str | None = None
) -> list[Row]:
    evaluations = [Evaluation(run, _dataset_for(run, workspace, data)) for run in runs]
    return [row for evaluation in evaluations for row in evaluation.report(settings.fractions)]


def _dataset_for(run: Run, workspace: Workspace, name: str | None) -> Dataset:
    if name is None:
        recorded = run.path.resolve() / run.dataset["path"]
        dataset = workspace.datasets.finished(str(recorded) if recorded.exists() else run.dataset["name"])
        if training_fingerprint(dataset) != run.dataset["fingerprint"]:
            raise InputError(
                f"The dataset {dataset.name} has changed since {run.name} was fitted. "
                f"Fit again with --overwrite, or score on it as it is with --data {dataset.name}."
            )
    else:
        dataset = workspace.datasets.finished(name)
    layout = dataset.layout
    found = f"{', '.join(layout.fields)} on the {layout.grid.geometry}"
    expected = f"{', '.join(run.dataset['fields'])} on the {run.dataset['geometry']}"
    if found != expected:
        raise InputError(f"{run.name} forecasts {expected}, but {dataset.name} holds {found}. Name another --data.")
    if dataset.counts["test"] == 0:
        raise InputError(f"{dataset.name} has no test trajectories. Generate some with --set generate.test=N.")
    return dataset


@dataclass
class Evaluation:
    run: Run
    dataset: Dataset

    def report(self, fractions: list[float]) -> list[Row]:
        splits = [split for split in ("train", "test") if self.dataset.counts[split]]
        with locked(self.run.path):
            rows = [row for split, fraction in product(splits, fractions) for row in self._recall(split, fraction)]
            pictures = [str(self._draw(fraction)) for fraction in fractions]
            write_json(self.run.path / "report.json", {"results": rows})
        notice(f"Wrote {', '.join([str(self.run.path / 'report.json'), *pictures])}.")
        return rows

    @cached_property
    def _model(self) -> ModelForecaster:
        return self.run.load_forecaster()

    @property
    def _leads(self) -> Leads:
        return self.dataset.layout.times - self.dataset.layout.times[0]

    def _recall(self, split: str, fraction: float) -> list[Row]:
        """Rows are kept as they are scored, under all that they depend on, so an evaluation resumes."""
        path = self.run.path / "scores.json"
        kept = json.loads(path.read_bytes()) if path.exists() else {}
        fingerprint = (self.dataset.fingerprint or {})[split]
        key = f"{__version__} {split} {fingerprint} {self._count(split)} {fraction}"
        if key in kept:
            notice(f"{split}, {100 * fraction:g}% seen: done already.")
        else:
            kept[key] = self._score(split, fraction)
            write_json(path, kept)
        return [{"run": self.run.name, "dataset": self.dataset.name} | row for row in kept[key]]

    def _count(self, split: str) -> int:
        """A sample of the training split, as large as the test split, is enough to show overfitting."""
        counts = self.dataset.counts
        return min(counts[split], max(counts["test"], MIN_TRAIN_SCORED))

    def _score(self, split: str, fraction: float) -> list[Row]:
        layout, count, model_name = self.dataset.layout, self._count(split), self.run.settings["model"]
        grid, leads = layout.grid, self._leads
        knowledge = Knowledge(self._model.model.geometry.domain, self.run.grid, self.run.climate)
        methods: dict[str, Forecaster] = {model_name: self._model}
        methods |= {name: baseline(knowledge) for name, baseline in BASELINES.items()}
        # The frames of another dataset may be closer together: t_in is a span of time.
        horizon = int(np.sum(leads <= (self.run.dataset["horizon"] - 1 + 1e-6) * self._model.frame_interval))
        scores = {name: Score(list(layout.fields), grid.weights, horizon) for name in methods}

        with progress(f"{split}, {100 * fraction:g}% seen", count) as update:
            for index in range(count):
                truth = self.dataset.splits[split].read(index)
                observations = observe(truth[0], grid, fraction, split, index)
                for name, method in methods.items():
                    scores[name].add(method.forecast(observations, leads, grid.coordinates), truth)
                update(index + 1)
        asymmetry = {model_name: equivariance_error(self._model, observations, leads, grid.coordinates)}
        return [
            {"method": name, "split": split, "observed": fraction, "trajectories": count}
            | score.summary()
            | {"equivariance_error": asymmetry.get(name)}
            for name, score in scores.items()
        ]

    def _draw(self, fraction: float) -> Path:
        layout, shown = self.dataset.layout, frames_to_show(len(self._leads))
        truth = self.dataset.splits["test"].read(0)
        observations = observe(truth[0], layout.grid, fraction, "test", 0)
        forecast = self._model.forecast(observations, self._leads, layout.grid.coordinates).mean
        title = f"{self.run.name}: the first test trajectory of {self.dataset.name}, {100 * fraction:g}% seen"
        path = self.run.path / ("forecast.png" if fraction == 1 else f"forecast-{fraction:g}.png")
        with atomic_write(path) as file:
            comparison(layout, self._leads[shown], truth[shown], forecast[shown], title).savefig(file, format="png")
        return path
