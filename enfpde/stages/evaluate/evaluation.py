"""One run on one dataset: its scores beside those of the baselines, and its report."""

import filecmp
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

from enfpde.configuration.settings import Tree, merge
from enfpde.data.dataset import Dataset
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.forecast import Forecaster
from enfpde.inference.forecaster import AbstractForecaster
from enfpde.messages.console import notice, progress
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.report.answer import answer
from enfpde.report.equivariance import equivariance_error
from enfpde.report.figures import COLUMNS, ExampleForecast, frames_to_show
from enfpde.report.learned import what_was_learned
from enfpde.report.metrics import Score
from enfpde.report.run_page import run_page
from enfpde.report.run_tables import run_csv, run_markdown
from enfpde.report.spectra import Spectra
from enfpde.report.table import Row
from enfpde.stages.evaluate.absence import coverage_by_distance, scores_left_out
from enfpde.stages.evaluate.cases import Cases
from enfpde.stages.evaluate.exhibits import Gallery
from enfpde.workspace.locks import locked
from enfpde.workspace.provenance import code_digest
from enfpde.workspace.records import read_sealed, write_sealed
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import write_file, write_json

METHODS = ("model", "baselines")


@dataclass
class Evaluation:
    fitted: FittedRun
    cases: Cases

    @classmethod
    def of(cls, run: Run, dataset: Dataset, workspace: Workspace, history: int = 1) -> Self:
        """Data that the run cannot be scored on is refused."""
        dataset = run.aligned(dataset, "Score it on other data.")
        if (unit := dataset.layout.clock.time_unit) != run.clock.time_unit and "1" not in (unit, run.clock.time_unit):
            raise InputError(f"{run.name} counts time in {run.clock.time_unit}, but {dataset.name} in {unit}.")
        if dataset.steady and history > 1:
            raise InputError(f"{dataset.name} is a steady study, which has no frames. Leave out {Option.HISTORY}.")
        if dataset.is_survey:
            raise InputError(f"{dataset.name} is a survey, which has no test split. Leave out {Option.DATA}.")
        if dataset.counts["test"] == 0:
            remedy = (
                "Import more frames"
                if dataset.imported
                else f"Generate some with {Option.SET.pair('generate.test', 'N')}"
            )
            raise InputError(f"{dataset.name} has no test trajectories. {remedy}.")
        fitted = FittedRun(run)
        foreign = "init" in run.settings or not run.was_fitted_on(dataset)
        cases = Cases(run, dataset, history, fitted.seen_frames(dataset.layout.grid, workspace) if foreign else None)
        cases.windows("test")  # which refuses now, if it must
        return cls(fitted, cases)

    @property
    def dataset(self) -> Dataset:
        return self.cases.dataset

    @property
    def run(self) -> Run:
        return self.fitted.run

    def report(self, fractions: list[float]) -> list[Row]:
        """Another dataset than the run's own gets a folder of its own, and never displaces the run's own report."""
        if self.dataset.steady and fractions != [1]:
            raise InputError(
                f"{self.dataset.name} is a steady study, which starts from no readings. Leave out {Option.SPARSE}."
            )
        splits = [split for split in ("train", "test") if self.dataset.counts[split] and self.cases.windows(split)]
        own = self.run.path
        at_home = self.run.was_fitted_on(self.dataset) and self.dataset.name == self.run.dataset["name"]
        folder = own if at_home else own / "reports" / self.dataset.name
        self.dataset.splits["test"].require_intact()
        with locked(own):
            rows = []
            for split, fraction in product(splits, fractions):
                group = [row for methods in METHODS for row in self.rows(split, fraction, methods)]
                rows += sorted(group, key=lambda row: row["points"] != "withheld")
            panels = {fraction: self._gallery.panels(fraction) for fraction in fractions}
            files: dict[str, str | bytes] = {
                "report.html": self.page(rows, fractions),
                "report.csv": run_csv(rows, self.dataset.layout),
                "report.md": run_markdown(rows, self.dataset.layout),
            }
            for share, panel in panels.items():
                files[f"forecast-{share:g}.png" if share < 1 else "forecast.png"] = panel.png
            results = [{key: value for key, value in row.items() if key != "by_window"} for row in rows]
            is_vacant = not (own / "report.json").exists() or any(
                filecmp.cmp(own / "report.json", other, shallow=False) for other in own.glob("reports/*/report.json")
            )
            for place in dict.fromkeys([*[own] * is_vacant, folder]):
                for name, content in files.items():
                    write_file(place / name, content)
                write_json(place / "report.json", {"results": results})
        for sentence in answer(rows, self.dataset.layout):
            notice(sentence)
        notice(f"Wrote {folder / 'report.html'}, and beside it report.json, {', '.join(list(files)[1:])}.")
        return results

    @cached_property
    def horizon(self) -> int:
        """The frames of another dataset may be closer together: t_in is a span of time."""
        span = (self.run.dataset["horizon"] - 1) * self.run.dataset["frame_interval"]
        return min(int(span / self.dataset.layout.frame_interval + 0.1) + 1, self.cases.length)

    def rows(self, split: str, fraction: float, methods: str) -> list[Row]:
        """Score one of `METHODS`. Rows are kept under all that they depend on, so an evaluation resumes."""
        path = self.run.path / "scores.json"
        code = code_digest()
        kept = {key: rows for key, rows in read_sealed(path).items() if key.startswith(code)}
        data = f"{(self.dataset.fingerprint or {})[split]} {self.dataset.description}"
        key = f"{code} {split} {data} {len(self.cases.windows(split))} {self.cases.history} {fraction} {methods}"
        title = f"{split}, {100 * fraction:g}% seen, {methods}"
        if key in kept:
            notice(f"{title}: done already.")
        else:
            kept[key] = self._score(split, fraction, methods, title)
            write_sealed(path, kept)
        about = {"run": self.run.name, "dataset": self.dataset.name, "imported": self.dataset.imported}
        return [about | row for row in kept[key]]

    def models(self, fraction: float) -> dict[str, AbstractForecaster]:
        name = self.run.settings["model"]
        forecaster = self.fitted.forecaster
        variants = forecaster.model.sparse_variants if fraction < 1 else {}
        return {name: forecaster} | {
            f"{name}-{key}": each.forecaster(forecaster.normaliser, self.fitted.bounds)
            for key, each in variants.items()
        }

    def example(self, fraction: float, frames: int = COLUMNS) -> ExampleForecast:
        """Return some frames of the first test window."""
        observations, leads, truth, grid = next(self.cases.of("test", fraction))
        shown = frames_to_show(len(leads), len(leads) if len(grid.axes) == 1 else frames)
        forecasts = {
            name: self.fitted.forecast(model, observations, leads[shown], grid.coordinates).mean
            for name, model in self.models(fraction).items()
        }
        return ExampleForecast(leads[shown] - leads[0], truth[shown], forecasts, grid)

    def page(self, rows: list[Row], fractions: list[float]) -> str:
        data: Tree = {"name": self.dataset.name, "solver": self.dataset.solver} | self.dataset.settings
        data.pop("recipe_copy", None)
        if not self.dataset.imported:  # a page is shared, and format version 1 stored whole paths
            data = merge(data, {"recipe": Path(data["recipe"]).name})
        about = {"fit": self.run.settings, "cost": self.run.cost, "data": data}
        learned = what_was_learned(self.fitted, self._gallery.training_samples)
        return run_page(rows, self.dataset.layout, self._gallery.scenes(fractions), learned, self.run.log, about)

    @cached_property
    def _gallery(self) -> Gallery:
        return Gallery(self.fitted, self.cases)

    def _score(self, split: str, fraction: float, which: str, title: str) -> list[Row]:
        layout = self.dataset.layout
        groups = self._point_groups(split)
        models = self.models(fraction) if which == "model" else {}
        all_seen = fraction == 1 and "withheld" not in groups
        baselines = {name: each for name, each in self.fitted.baselines.items() if each.forecasts or not all_seen}
        methods: Mapping[str, Forecaster] = models or baselines
        scores = {pair: Score(list(layout.fields), self.horizon) for pair in product(groups, methods)}
        spectra = {
            name: Spectra(layout, self.horizon - 1)
            for name in models
            if split == "test" and fraction == 1 and not (layout.own_meshes or layout.moving)
        }
        with progress(title, len(self.cases.windows(split))) as update:
            for count, (observations, leads, truth, grid) in enumerate(self.cases.of(split, fraction), 1):
                for name, method in methods.items():
                    forecast = self.fitted.forecast(method, observations, leads, grid.coordinates)
                    for group, points in groups.items():
                        scores[group, name].add(forecast.at(points), truth[:, points], grid.weights[points])
                    if name in spectra:
                        spectra[name].add(forecast, truth)
                update(count)

        extras: dict[str, Row] = {name: {"equivariance_error": None} for name in methods}
        latest = self.fitted.lifted(observations.latest())
        for name, model in models.items():
            extras[name]["equivariance_error"] = equivariance_error(model, latest, leads - leads[0], grid.coordinates)
            if split == "test" and fraction == 1 and isinstance(model, AbstractFilter):
                extras[name]["coverage_by_distance"] = coverage_by_distance(self.fitted, model, self.cases)
        about = {"split": split, "observed": fraction, "history": self.cases.history, "windows": count}
        rows = []
        for (group, name), score in scores.items():
            figures = score.summary()
            if name in spectra and group != "withheld":
                figures = merge(figures, spectra[name].summary())
                if layout.grid.mesh and not self.dataset.steady:
                    figures = merge(figures, scores_left_out(self.fitted, models[name], self.cases))
            if split == "test":
                figures["by_window"] = score.by_window() | {"blocks": self.cases.blocks}
            rows.append({"method": name, "points": group} | about | figures | extras[name])
        return rows

    def _point_groups(self, split: str) -> dict[str, Any]:
        withheld = self.dataset.withheld
        if not withheld.any():
            return {"all": slice(None)}
        new = withheld & ~self.fitted.normaliser.study_area.trained_at(self.dataset.layout.grid.coordinates).any(axis=1)
        return {"kept": ~withheld} | ({"withheld": new} if split == "test" and new.any() else {})
