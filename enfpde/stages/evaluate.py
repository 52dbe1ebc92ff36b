"""Score a run beside the baselines, forecasting from frame 0 alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import field_validator

from enfpde.console import notice, progress
from enfpde.data.dataset import Dataset
from enfpde.data.sparsity import observe
from enfpde.data.windows import MISSING, Window, evenly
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
from enfpde.settings import Settings, Tree, merge
from enfpde.workspace.locks import locked
from enfpde.workspace.provenance import code_digest
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace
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
    evaluations = [
        Evaluation.of(run, workspace.dataset_of(run) if data is None else workspace.datasets.finished(data), workspace)
        for run in runs
    ]
    return [row for evaluation in evaluations for row in evaluation.report(settings.fractions)]


def evaluate_named(names: Sequence[str], sparse: Sequence[float], workspace: Workspace, data: str | None) -> list[Row]:
    """With no names, the run that was finished last."""
    settings = EvaluateSettings.parse({"sparse": sparse}, "evaluate")
    runs = [workspace.runs.finished(name) for name in dict.fromkeys(names)]
    return evaluate(runs or [workspace.runs.finished_last()], settings, workspace, data)


@dataclass
class Evaluation:
    contents: Contents
    dataset: Dataset
    test_windows: list[Window]  # that are scored

    @classmethod
    def of(cls, run: Run, dataset: Dataset, workspace: Workspace) -> Self:
        """Data that the run cannot be scored on is refused."""
        dataset = run.aligned(dataset, "Score it on other data.")
        if (unit := dataset.layout.clock.time_unit) != run.clock.time_unit and "1" not in (unit, run.clock.time_unit):
            raise InputError(f"{run.name} counts time in {run.clock.time_unit}, but {dataset.name} in {unit}.")
        if dataset.counts["test"] == 0:
            remedy = "Import more frames" if dataset.imported else "Generate some with --set generate.test=N"
            raise InputError(f"{dataset.name} has no test trajectories. {remedy}.")
        contents, windows = Contents(run), list(dataset.scored_windows("test").spread())
        if "init" in run.settings or not run.was_fitted_on(dataset):
            windows = _unseen(windows, contents, dataset, workspace)
        most = len(windows) if dataset.window == 2 else max(OVERLAPPING_WINDOWS, dataset.counts["test"])
        return cls(contents, dataset, evenly(windows, most))

    @property
    def run(self) -> Run:
        return self.contents.run

    def report(self, fractions: list[float]) -> list[Row]:
        """Another dataset than the run's own gets a folder of its own."""
        splits, own = [split for split in ("train", "test") if self.dataset.counts[split]], self.run.path
        at_home = self.run.was_fitted_on(self.dataset) and self.dataset.name == self.run.dataset["name"]
        folder = own if at_home else own / "reports" / self.dataset.name
        self.dataset.splits["test"].require_intact()
        with locked(own):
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
    def horizon(self) -> int:
        """The frames of another dataset may be closer together: t_in is a span of time."""
        span = (self.run.dataset["horizon"] - 1) * self.run.dataset["frame_interval"]
        return min(int(span / self.dataset.layout.frame_interval + 0.1) + 1, self.dataset.window)

    def rows(self, split: str, fraction: float, methods: str) -> list[Row]:
        """Of one of `METHODS`. Rows are kept under all that they depend on, so an evaluation resumes."""
        path, code = self.run.path / "scores.json", code_digest()
        kept = {key: rows for key, rows in read_json(path, {}).items() if key.startswith(code)}
        data = f"{(self.dataset.fingerprint or {})[split]} {self.dataset.description}"
        key = f"{code} {split} {data} {len(self._windows(split))} {fraction} {methods}"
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
        data: Tree = {"name": self.dataset.name, "solver": self.dataset.solver} | self.dataset.settings
        data.pop("recipe_copy", None)
        if not self.dataset.imported:  # a page is shared, and format version 1 stored whole paths
            data = merge(data, {"recipe": Path(data["recipe"]).name})
        about = {"fit": self.run.settings, "cost": self.run.cost, "data": data}
        return run_page(rows, self.dataset.layout, panels, self.run.log, about)

    def _windows(self, split: str) -> list[Window]:
        if split == "test":
            return self.test_windows
        return list(self.dataset.scored_windows(split).spread(int(np.clip(len(self.test_windows), *TRAIN_WINDOWS))))

    def cases(self, name: str, fraction: float) -> Iterator[tuple[Observations, Leads, Frames]]:
        """Windows whose first frame is missing are left out."""
        split, clock, own = self.dataset.splits[name], self.dataset.layout.clock, self.run.clock
        seen = False
        for window in self._windows(name):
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
        with progress(title, len(self._windows(split))) as update:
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


def _unseen(windows: list[Window], contents: Contents, dataset: Dataset, workspace: Workspace) -> list[Window]:
    seen = contents.seen_frames(dataset.layout.grid, workspace).among(dataset.splits["test"])
    kept = [each for each in windows if not seen[each.trajectory][each.frames[each.frames != MISSING]].any()]
    if not kept:
        raise InputError(
            f"{contents.run.name} was fitted on frames of every test window of {dataset.name}, so a score there would "
            "flatter it. Score it on other frames."
        )
    if len(kept) < len(windows):
        notice(f"Leaving out {len(windows) - len(kept)} test windows that {contents.run.name} was fitted on.", "yellow")
    return kept
