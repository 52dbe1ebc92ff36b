"""Score runs beside the baselines, and write their reports."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from enfpde.report.table import Row
from enfpde.settings import Settings
from enfpde.stages.evaluate.evaluation import Evaluation
from enfpde.workspace.runs import Run
from enfpde.workspace.shelves import Workspace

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
                raise ValueError(f"--sparse takes a fraction above 0 and at most 1, not {fraction:g}.{hint}")
        return fractions

    @property
    def fractions(self) -> list[float]:
        return sorted({1.0, *self.sparse}, reverse=True)


def evaluate(
    runs: Sequence[Run], settings: EvaluateSettings, workspace: Workspace, data: str | None = None
) -> list[Row]:
    datasets = [workspace.dataset_of(run) if data is None else workspace.datasets.finished(data) for run in runs]
    evaluations = [Evaluation.of(*pair, workspace, settings.history) for pair in zip(runs, datasets, strict=True)]
    return [row for evaluation in evaluations for row in evaluation.report(settings.fractions)]


def evaluate_named(
    names: Sequence[str], sparse: Sequence[float], history: int, workspace: Workspace, data: str | None
) -> list[Row]:
    """With no names, the run that was finished last."""
    settings = EvaluateSettings.parse({"sparse": sparse, "history": history}, "evaluate")
    runs = [workspace.runs.finished(name) for name in dict.fromkeys(names)]
    return evaluate(runs or [workspace.runs.finished_last()], settings, workspace, data)
