"""The errors of the back-test in the fields' own units, for the tasks that a user would recognise."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from enfpde.configuration.settings import Tree
from enfpde.inference.distribution import Distribution
from enfpde.models.anchored.backtest.cases import FILLING, BackTestCase


def report_of(answered: Sequence[tuple[BackTestCase, Distribution]], fields: Iterable[str]) -> list[Tree]:
    """Return a row for each task and field: docs/formats.md describes them under `backtest.json`."""
    parts = [part for case, distribution in answered for part in _errors(case, distribution, np.array(list(fields)))]
    if not parts:
        return []
    means = pd.concat(parts).groupby(["task", "field"])
    report = means.mean().assign(tries=means.size()).rename(columns={"square": "rmse"})
    return report.assign(rmse=np.sqrt(report["rmse"])).dropna().reset_index().to_dict("records")


def _errors(case: BackTestCase, distribution: Distribution, fields: np.ndarray) -> Iterator[pd.DataFrame]:
    density, _ = case.task
    if density == "all":
        task, frame = "next frame", 1
    elif density in ("new", FILLING):
        task = "new places" if density == "new" else "gaps"
        frame = 0
    else:
        return
    if frame >= len(case.truth):
        return
    truth = case.truth_for(distribution)
    scored = np.isfinite(truth[frame])
    errors = (distribution.moments()[0] - truth)[frame][scored]
    covered = (distribution.quantile(0.05) <= truth) & (truth <= distribution.quantile(0.95))
    columns = {"task": task, "field": fields[np.nonzero(scored)[1]], "square": errors**2, "mae": abs(errors)}
    yield pd.DataFrame(
        columns | {"crps": distribution.crps(truth)[frame][scored], "coverage_90": covered[frame][scored]}
    )
