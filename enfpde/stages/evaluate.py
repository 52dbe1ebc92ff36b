"""Score a run beside the baselines, forecasting from frame 0 alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from pydantic import field_validator

from enfpde import __version__
from enfpde.console import notice, progress
from enfpde.data.dataset import Dataset
from enfpde.data.sparsity import observe
from enfpde.errors import InputError
from enfpde.forecaster import Forecaster, Frames, Leads, Observations
from enfpde.inference.forecaster import ModelForecaster
from enfpde.models.contents import Contents
from enfpde.report.equivariance import equivariance_error
from enfpde.report.figures import COLUMNS, Example, comparison, frames_to_show
from enfpde.report.metrics import Score
from enfpde.report.pages import Picture
from enfpde.report.run_page import FIGURES, NAMES, run_page, run_sheet, run_table
from enfpde.report.sheets import as_csv
from enfpde.report.spectra import Spectra
from enfpde.report.table import Row
from enfpde.settings import Settings, merge
from enfpde.workspace.runs import Run, training_fingerprint
from enfpde.workspace.shelves import Workspace, locked
from enfpde.workspace.staging import read_json, write_file, write_json

METHODS = ("model", "baselines")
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
        splits, folder = [split for split in ("train", "test") if self.dataset.counts[split]], self.run.path
        self.dataset.splits["test"].require_intact()
        with locked(folder):
            cases = product(splits, fractions, METHODS)
            rows = [row for split, fraction, methods in cases for row in self.rows(split, fraction, methods)]
            panels = {fraction: self.panels(fraction) for fraction in fractions}
            files: dict[str, str | bytes] = {
                "report.html": self.page(rows, list(panels.values())),
                "report.csv": as_csv(run_table(rows)[[*NAMES, *FIGURES]]),
                "report.md": run_sheet(rows).markdown(),
            }
            files |= {f"forecast{f'-{share:g}' * (share < 1)}.png": each.png for share, each in panels.items()}
            for name, content in files.items():
                write_file(folder / name, content)
            write_json(folder / "report.json", {"results": rows})
        notice(f"Wrote {folder / 'report.html'}, and beside it report.json, {', '.join(list(files)[1:])}.")
        return rows

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.run)

    @cached_property
    def horizon(self) -> int:
        """The frames of another dataset may be closer together: t_in is a span of time."""
        span = (self.run.dataset["horizon"] - 1) * self.run.dataset["frame_interval"]
        return min(int(span / self.dataset.layout.frame_interval + 0.1) + 1, self.dataset.window)

    def rows(self, split: str, fraction: float, methods: str) -> list[Row]:
        """Of one of `METHODS`. Rows are kept under all that they depend on, so an evaluation resumes."""
        path = self.run.path / "scores.json"
        kept = read_json(path, {})
        fingerprint = (self.dataset.fingerprint or {})[split]
        key = f"{__version__} {split} {fingerprint} {self._count(split)} {fraction} {methods}"
        title = f"{split}, {100 * fraction:g}% seen, {methods}"
        if key in kept:
            notice(f"{title}: done already.")
        else:
            kept[key] = self._score(split, fraction, methods, title)
            write_json(path, kept)
        return [{"run": self.run.name, "dataset": self.dataset.name} | row for row in kept[key]]

    def models(self, fraction: float) -> dict[str, ModelForecaster]:
        name, forecaster = self.run.settings["model"], self.contents.forecaster
        variants = forecaster.model.sparse_variants if fraction < 1 else {}
        return {name: forecaster} | {f"{name}-{key}": replace(forecaster, model=each) for key, each in variants.items()}

    def example(self, fraction: float, frames: int = COLUMNS) -> Example:
        """Some frames of the first test window."""
        observations, leads, truth = next(self.cases("test", fraction))
        at, shown = self.dataset.layout.grid.coordinates, frames_to_show(len(leads), frames)
        models = {name: replace(model, error_bars=False) for name, model in self.models(fraction).items()}
        forecasts = {name: model.forecast(observations, leads, at).mean[shown] for name, model in models.items()}
        return Example(leads[shown], truth[shown], forecasts)

    def panels(self, fraction: float) -> Picture:
        leads, truth, forecasts = self.example(fraction)
        title = f"{self.run.name}: the first test window of {self.dataset.name}, {100 * fraction:g}% seen"
        figure = comparison(self.dataset.layout, leads, truth, forecasts[self.run.settings["model"]], title)
        return Picture.of(f"Truth, forecast and error, with {100 * fraction:g}% seen.", figure)

    def page(self, rows: list[Row], panels: Sequence[Picture]) -> str:
        data = {"name": self.dataset.name, "solver": self.dataset.solver} | self.dataset.settings
        about = {"fit": self.run.settings, "cost": self.run.cost, "data": data}
        return run_page(rows, self.dataset.layout, panels, self.run.log, about)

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

    def _score(self, split: str, fraction: float, which: str, title: str) -> list[Row]:
        layout, at = self.dataset.layout, self.dataset.layout.grid.coordinates
        models = self.models(fraction) if which == "model" else {}
        methods: Mapping[str, Forecaster] = models or self.contents.baselines
        scores = {name: Score(list(layout.fields), layout.grid.weights, self.horizon) for name in methods}
        spectra = {name: Spectra(layout, self.horizon - 1) for name in models if split == "test" and fraction == 1}
        with progress(title, self._count(split)) as update:
            for count, (observations, leads, truth) in enumerate(self.cases(split, fraction), 1):
                for name, method in methods.items():
                    scores[name].add(forecast := method.forecast(observations, leads, at), truth)
                    if name in spectra:
                        spectra[name].add(forecast, truth)
                update(count)
        return [
            {"method": name, "split": split, "observed": fraction, "windows": count}
            | merge(score.summary(), spectra[name].summary() if name in spectra else {})
            | {"equivariance_error": equivariance_error(models[name], observations, leads, at) if models else None}
            for name, score in scores.items()
        ]
