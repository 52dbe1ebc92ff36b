"""Score runs beside the baselines, and write their reports."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, field_validator

from enfpde.configuration.settings import Settings
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.report import backtest
from enfpde.report.table import Row
from enfpde.stages.evaluate.evaluation import Evaluation
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import write_json

MAX_HISTORY = 200


class EvaluateSettings(Settings):
    sparse: tuple[float, ...] = ()
    history: int = Field(1, ge=1, le=MAX_HISTORY)  # frames, of which the last is frame 0

    @field_validator("sparse")
    @classmethod
    def _are_fractions(cls, fractions: tuple[float, ...]) -> tuple[float, ...]:
        for fraction in fractions:
            if not 0 < fraction <= 1:
                hint = f" For {fraction:g}%, use {fraction / 100:g}." if 1 < fraction <= 100 else ""
                raise ValueError(f"{Option.SPARSE} takes a fraction above 0 and at most 1, not {fraction:g}.{hint}")
        return fractions

    @property
    def fractions(self) -> list[float]:
        return sorted({1.0, *self.sparse}, reverse=True)


def evaluate(
    runs: Sequence[Run], settings: EvaluateSettings, workspace: Workspace, data: str | None = None
) -> list[Row]:
    tested = [run for run in runs if data is not None or not (run.is_survey or run.settings.get("all_data"))]
    datasets = [workspace.dataset_of(run) if data is None else workspace.datasets.finished(data) for run in tested]
    evaluations = [Evaluation.of(*pair, workspace, settings.history) for pair in zip(tested, datasets, strict=True)]
    rows = [row for run in runs if run not in tested for row in _backtest_of(run, settings)]
    return rows + [row for evaluation in evaluations for row in evaluation.report(settings.fractions)]


def _backtest_of(run: Run, settings: EvaluateSettings) -> list[Row]:
    """Report on a run that has learned from all of its data, and so has no test split."""
    fact = f"{run.name} has learned from all of {run.dataset['name']}"
    remedy = "" if run.is_survey else f" Score it on other data with {Option.DATA}, or fit without {Option.ALL_DATA}."
    if not run.backtest or settings != EvaluateSettings():
        lacking = (
            f"Its back-test has no {Option.SPARSE} or {Option.HISTORY}"
            if run.backtest
            else "It has no back-test either"
        )
        raise InputError(f"{fact}, so no test split is left. {lacking}.{remedy}")
    notice(f"{fact}, so these are the scores of its back-test, on readings that the fit held out in turn.")
    about = {"run": run.name, "dataset": run.dataset["name"], "method": run.settings["model"], "split": backtest.SPLIT}
    rows = [about | row for row in run.backtest]
    write_json(run.path / "report.json", {"results": rows})
    return rows


def evaluate_named(
    names: Sequence[str],
    sparse: Sequence[float],
    history: int,
    workspace: Workspace,
    data: str | None,
    own_models: Sequence[Path | type] = (),
) -> list[Row]:
    """Evaluate the runs of those names, or else the run that was finished last."""
    settings = EvaluateSettings.parse({"sparse": sparse, "history": history}, "evaluate")
    runs = [workspace.runs.finished(name) for name in dict.fromkeys(names)] or [workspace.runs.finished_last()]
    return evaluate([Run(run.path, own_models) for run in runs], settings, workspace, data)
