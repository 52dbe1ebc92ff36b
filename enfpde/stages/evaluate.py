"""Score a run beside the baselines, forecasting from frame 0 alone."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from pydantic import field_validator

from enfpde import __version__
from enfpde.console import notice, progress
from enfpde.data.dataset import Dataset, Frames
from enfpde.data.sparsity import observe
from enfpde.errors import InputError
from enfpde.files import atomic_write, write_json
from enfpde.forecaster import Forecaster, Leads, Observations
from enfpde.report.equivariance import equivariance_error
from enfpde.report.figures import comparison, frames_to_show
from enfpde.report.metrics import Score
from enfpde.report.table import Row
from enfpde.settings import Settings
from enfpde.stages.contents import Contents
from enfpde.stages.runs import Run, training_fingerprint
from enfpde.stages.workspace import Workspace, locked

TRAIN_WINDOWS = (8, 32)  # as many as test has, within these: enough to show overfitting
OVERLAPPING_WINDOWS = 512  # more of one series would tell no more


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


def evaluate_named(names: Sequence[str], sparse: Sequence[float], workspace: Workspace, data: str | None) -> list[Row]:
    """With no names, the run that was finished last."""
    settings = EvaluateSettings.parse({"sparse": sparse}, "evaluate")
    runs = [workspace.runs.finished(name) for name in dict.fromkeys(names)]
    return evaluate(runs or [workspace.runs.finished_last()], settings, workspace, data)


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
    run.require_like(dataset, "Name another --data.")
    if (unit := dataset.layout.clock.time_unit) != run.clock.time_unit and "1" not in (unit, run.clock.time_unit):
        raise InputError(f"{run.name} counts time in {run.clock.time_unit}, but {dataset.name} in {unit}.")
    if dataset.counts["test"] == 0:
        remedy = "Import more frames" if dataset.imported else "Generate some with --set generate.test=N"
        raise InputError(f"{dataset.name} has no test trajectories. {remedy}.")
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
    def contents(self) -> Contents:
        return Contents(self.run)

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
        count, tested = (len(self.dataset.scored_windows(name)) for name in (split, "test"))
        if split == "train":
            return min(count, int(np.clip(tested, *TRAIN_WINDOWS)))
        return count if self.dataset.window == 2 else min(count, max(OVERLAPPING_WINDOWS, self.dataset.counts[split]))

    def cases(self, name: str, fraction: float) -> Iterator[tuple[Observations, Leads, Frames]]:
        """Windows whose first frame is missing are left out."""
        split, clock, own = self.dataset.splits[name], self.dataset.layout.clock, self.run.clock
        seen = False
        for window in self.dataset.scored_windows(name).spread(self._count(name)):
            truth = split.read_window(window)
            if np.isfinite(truth[0]).any():
                seen, start = True, own.converted(window.times[:1], clock)[0] if own.epoch else window.times[0]
                observations = observe(split, window, truth[0], fraction)._replace(start=float(start))
                yield observations, window.times - window.times[0], truth
        if not seen:
            raise InputError(f"No window of the {name} split of {self.dataset.name} starts with any values.")

    def _score(self, split: str, fraction: float) -> list[Row]:
        layout, model_name, model = self.dataset.layout, self.run.settings["model"], self.contents.forecaster
        methods: dict[str, Forecaster] = {model_name: model, **self.contents.baselines}
        # The frames of another dataset may be closer together: t_in is a span of time.
        span = (self.run.dataset["horizon"] - 1) * self.run.dataset["frame_interval"]
        horizon = min(int(span / layout.frame_interval + 0.1) + 1, self.dataset.window)
        scores = {name: Score(list(layout.fields), layout.grid.weights, horizon) for name in methods}

        with progress(f"{split}, {100 * fraction:g}% seen", self._count(split)) as update:
            for count, (observations, leads, truth) in enumerate(self.cases(split, fraction), 1):
                for name, method in methods.items():
                    scores[name].add(method.forecast(observations, leads, layout.grid.coordinates), truth)
                update(count)
        asymmetry = {model_name: equivariance_error(model, observations, leads, layout.grid.coordinates)}
        return [
            {"method": name, "split": split, "observed": fraction, "windows": count}
            | score.summary()
            | {"equivariance_error": asymmetry.get(name)}
            for name, score in scores.items()
        ]

    def _draw(self, fraction: float) -> Path:
        layout, (observations, leads, truth) = self.dataset.layout, next(self.cases("test", fraction))
        forecast = self.contents.forecaster.forecast(observations, leads, layout.grid.coordinates).mean
        title = f"{self.run.name}: the first test window of {self.dataset.name}, {100 * fraction:g}% seen"
        path = self.run.path / ("forecast.png" if fraction == 1 else f"forecast-{fraction:g}.png")
        shown = frames_to_show(len(leads))
        with atomic_write(path) as file:
            comparison(layout, leads[shown], truth[shown], forecast[shown], title).savefig(file, format="png")
        return path
