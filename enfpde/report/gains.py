"""How the model's error compares with that of the best simple method, with an interval from a block bootstrap."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri, stdtrit

from enfpde.report.table import ROUNDING, Row

LEVEL = 0.02  # of an RMSE, within which two methods count as level
RESAMPLES = 500  # which fix the ends of a 90% interval to about a tenth of its width


class Trial(NamedTuple):
    """All methods on the test split, from one share of the points and at one set of places."""

    model: Row
    baselines: Sequence[Row]

    @property
    def is_from_whole_frames(self) -> bool:
        """Whether every point that is scored was read at lead 0."""
        return self.model["observed"] == 1 and self.model["points"] != "withheld"

    @property
    def title(self) -> str:
        """What sets the trial apart, which is nothing for a forecast from whole frames."""
        places = "at the withheld points" if self.model["points"] == "withheld" else ""
        share = f"from {100 * self.model['observed']:g}% of the points" if self.model["observed"] < 1 else ""
        return " ".join(filter(None, [places, share]))

    def coverages(self, field: str) -> Float[np.ndarray, " leads"]:
        """Return the coverage of the 90% interval at each lead that has one. Lead 0 counts only if it is alone."""
        by_lead = np.array(self.model["channels"][field].get("coverage_90_by_lead", []), float)
        later = by_lead[min(len(by_lead) - 1, 1) :]
        return later[np.isfinite(later)]


def trials_in(rows: Sequence[Row]) -> list[Trial]:
    """Return the trials of a report, with that from whole frames first. The model's row leads each group."""
    tested = (row for row in rows if row["split"] == "test")
    trials = []
    for _, (model, *others) in groupby(sorted(tested, key=_difficulty), _difficulty):
        trials.append(Trial(model, [row for row in others if not row["method"].startswith(f"{model['method']}-")]))
    return trials


class Comparison(NamedTuple):
    """The model's RMSE by lead for one field, and that of the best simple method at each lead."""

    field: str
    ours: Float[np.ndarray, " leads"]
    theirs: Float[np.ndarray, " leads"]
    rivals: list[str]
    interval: Float[np.ndarray, "2 leads"] | None  # which holds the true ratio with a chance of 90%, or is NaN

    @classmethod
    def of(cls, field: str, trial: Trial) -> Self:
        rows = [trial.model, *trial.baselines]
        ours, *others = (np.array(row["channels"][field]["mse_by_lead"], float) for row in rows)
        others = np.nan_to_num(np.array([*others, np.nan * ours]), nan=np.inf, posinf=np.inf)
        rivals = [[*(row["method"] for row in trial.baselines), ""][best] for best in others.argmin(axis=0)]
        rivals = [rival if np.isfinite(error) else "" for rival, error in zip(rivals, others.min(axis=0), strict=True)]
        return cls(field, np.sqrt(ours), np.sqrt(others.min(axis=0)), rivals, _interval(field, rows))

    @property
    def ratios(self) -> Float[np.ndarray, " leads"]:
        return _ratio(self.ours**2, self.theirs**2)

    @property
    def wins(self) -> Bool[np.ndarray, " leads"]:
        """Whether the model is ahead by more than chance and by enough to matter."""
        return (self.ratios < 1 - LEVEL) & (self.interval is None or self.interval[1] < 1) & np.isfinite(self.theirs)

    @property
    def losses(self) -> Bool[np.ndarray, " leads"]:
        return (self.ratios > 1 + LEVEL) & (self.interval is None or self.interval[0] > 1)


def block_weights(count: int, block: int) -> Float[np.ndarray, "resamples count"]:
    """Return how often each window is drawn in each resample of the circular block bootstrap (Politis and Romano)."""
    starts = np.random.default_rng(0).integers(count, size=(RESAMPLES, -(-count // block), 1))
    drawn = (starts + np.arange(block)).reshape(RESAMPLES, -1)[:, :count] % count
    return np.array([np.bincount(each, minlength=count) for each in drawn], float)


def _interval(field: str, rows: Sequence[Row]) -> Float[np.ndarray, "2 leads"] | None:
    """Return the interval of the ratio at each lead that has two blocks of windows or more."""
    by_window = rows[0].get("by_window")
    if len(rows) < 2 or by_window is None or rows[0]["windows"] < 2 * min(by_window["blocks"]):
        return None
    squares = np.array([row["by_window"]["squares"][field] for row in rows], float)
    counts = np.array(by_window["counts"][field], float)
    interval = np.full((2, counts.shape[1]), np.nan)
    for block in {block for block in by_window["blocks"] if 2 * block <= len(counts)}:
        leads = np.equal(by_window["blocks"], block)
        interval[:, leads] = _bootstrap(squares[..., leads], counts[:, leads], block)
    return interval


def _bootstrap(
    squares: Float[np.ndarray, "methods windows leads"], counts: Float[np.ndarray, "windows leads"], block: int
) -> Float[np.ndarray, "2 leads"]:
    """Return the interval of the ratio. Each resample chooses its own best rival, as the whole test split did."""
    weights = np.vstack([np.ones(len(counts)), block_weights(len(counts), block)])
    ours, *others = weights @ squares / np.maximum(weights @ counts, 1)
    measured, *resampled = np.log(_ratio(ours, np.fmin.reduce(others)))
    # Few blocks understate the variance, and leave it uncertain. Student's distribution makes up for both.
    blocks = len(counts) / block
    widening = np.sqrt(blocks / (blocks - 1)) * stdtrit(blocks - 1, 0.95) / ndtri(0.95)
    return np.exp(measured + widening * (np.quantile(resampled, [0.05, 0.95], axis=0) - measured))


def _ratio(our_mse: np.ndarray, their_mse: np.ndarray) -> np.ndarray:
    return (np.sqrt(our_mse) + ROUNDING**0.5) / (np.sqrt(their_mse) + ROUNDING**0.5)


def _difficulty(row: Row) -> tuple[float, bool]:
    return -row["observed"], row["points"] == "withheld"
