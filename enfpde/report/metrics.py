"""Errors of forecasts, summed a window at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from enfpde.inference.distribution import HALF_WIDTH_90, Distribution
from enfpde.inference.forecast import Forecast

RANKS = 10  # bins of the rank histogram


class Score:
    """Points where the truth is missing do not count. A forecast that is missing anywhere else spoils the figure."""

    def __init__(self, fields: Sequence[str], horizon: int) -> None:
        self.fields = fields
        self.horizon = horizon
        self.sums: dict[str, Any] = {}  # by lead, and most of them by channel
        self._windows: list[np.ndarray] = []  # the sum of square errors and the count of each, by lead and channel
        self._rng = np.random.default_rng(0)

    def add(
        self,
        forecast: Forecast,
        truth: Float[np.ndarray, "leads points channels"],
        cell_sizes: Float[np.ndarray, " points"],
    ) -> None:
        known = np.isfinite(truth)
        truth = truth.astype(float)
        squared = (forecast.mean - truth) ** 2
        terms = {
            "count": known,
            "error": squared,
            "truth": truth**2,
            "size": known * cell_sizes[:, None],
            "weighted": squared * cell_sizes[:, None],
        }
        if forecast.std is not None:
            terms["covered"] = np.sqrt(squared) <= HALF_WIDTH_90 * forecast.std
        terms["crps"] = (
            np.sqrt(squared) if (distribution := forecast.distribution) is None else distribution.crps(truth)
        )
        sums = {name: np.sum(term, axis=1, where=known) for name, term in terms.items()}
        self._windows.append(np.array([sums["error"], sums["count"]]))
        if distribution is not None:
            sums["ranks"] = self._ranks(distribution, truth)
        error, count, square = (sums[name].sum(axis=1) for name in ("error", "count", "truth"))
        sums |= {"windows": count > 0, "window_mse": error / np.maximum(count, 1)}
        sums |= {"masked_mse": error / known[0].size}
        sums |= {"nonzero_windows": square > 0, "window_nmse": error / np.where(square > 0, square, np.inf)}
        self.sums = {name: self.sums.get(name, 0) + value for name, value in sums.items()}

    def summary(self) -> dict[str, Any]:
        """Return the figures, under the keys that docs/formats.md describes."""
        spans = {"t_in": slice(self.horizon), "t_out": slice(self.horizon, None)}
        channels = {field: self._of_field(index, spans) for index, field in enumerate(self.fields)}
        relative = {name: _mean([figures[f"relative_{name}"] for figures in channels.values()]) for name in spans}
        ranks = self.sums.get("ranks")
        return {
            "horizon": self.horizon,
            "mse_t0": self._ratio("error", "count", 0),
            "mse_t_in": self._ratio("error", "count", spans["t_in"]),
            "mse_t_out": self._ratio("error", "count", spans["t_out"]),
            "mse_t_in_after_t0": self._ratio("error", "count", slice(1, self.horizon)),
            "relative_t_in": relative["t_in"],
            "relative_t_out": relative["t_out"],
            "mse_by_lead": self._by_lead("error", "count"),
            "mse_by_lead_weighted": self._by_lead("weighted", "size"),
            "sample_mse_by_lead": self._by_lead("window_mse", "windows"),
            "masked_mse_by_lead": self._by_lead("masked_mse", "windows"),
            "sample_nmse_by_lead": self._by_lead("window_nmse", "nonzero_windows"),
            "channels": channels,
            "coverage_90": self._ratio("covered", "count", slice(None)) if "covered" in self.sums else None,
            "crps": self._ratio("crps", "count", slice(None)),
            "rank_histogram": None if ranks is None else list(ranks / max(ranks.sum(), 1)),
        }

    def of_field(self, summed: str, index: int) -> float | None:
        """Return one field's mean of a sum over all leads, or None if the forecasts had no such figure."""
        return self._ratio(summed, "count", (slice(None), index)) if summed in self.sums else None

    def by_window(self) -> dict[str, Any]:
        """Return each field's sums of square errors, and counts of values, by window and lead."""
        sums = np.array(self._windows, object)
        sums[~np.isfinite(self._windows)] = None
        squares, counts = sums.transpose(1, 3, 0, 2).tolist()
        return {
            "squares": dict(zip(self.fields, squares, strict=True)),
            "counts": dict(zip(self.fields, counts, strict=True)),
        }

    def _of_field(self, index: int, spans: dict[str, slice]) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for kind, over in (("mse", "count"), ("relative", "truth")):
            for name, span in spans.items():
                figures[f"{kind}_{name}"] = self._ratio("error", over, (span, index))
        for kind, summed in (("mse", "error"), ("crps", "crps"), ("coverage_90", "covered")):
            if summed in self.sums:
                figures[f"{kind}_by_lead"] = self._by_lead(summed, "count", index)
        return figures

    def _by_lead(self, summed: str, over: str, field: int | None = None) -> list[float | None]:
        leads = range(len(self.sums["count"]))
        return [self._ratio(summed, over, lead if field is None else (lead, field)) for lead in leads]

    def _ranks(
        self, distribution: Distribution, truth: Float[np.ndarray, "leads points channels"]
    ) -> Int[np.ndarray, " ranks"]:
        """Count the truths in each tenth of the distribution. One at a bound, as no rain is, ties with many."""
        below = distribution.chance_below(truth)
        above = distribution.chance_above(truth)
        levels = below + self._rng.random(truth.shape) * (1 - above - below)
        return np.bincount((RANKS * levels[np.isfinite(levels)]).astype(int).clip(0, RANKS - 1), minlength=RANKS)

    def _ratio(self, numerator: str, denominator: str, part: Any) -> float | None:
        total = self.sums[denominator][part].sum()
        return finite_or_none(self.sums[numerator][part].sum() / total) if total > 0 else None


def finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _mean(figures: list[Any]) -> float | None:
    return None if None in figures else float(np.mean(figures))
