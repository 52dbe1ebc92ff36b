import numpy as np
import pytest

from enfpde.inference.distribution import Distribution, Transform
from enfpde.inference.forecast import Forecast
from enfpde.report.metrics import Score
from enfpde.report.table import remarks


def summary(mean, truth, std=None, horizon=2):
    score = Score(["a", "b"], horizon)
    score.add(Forecast(mean, std), truth, np.array([0.5, 1.5] * (truth.shape[1] // 2)))
    return score.summary()


def test_the_masked_error_counts_a_gap_as_a_cell_with_no_error():
    truth = np.zeros((2, 4, 2))
    truth[:, 0] = np.nan
    row = summary(np.ones_like(truth), truth)
    assert row["sample_mse_by_lead"] == [1, 1] and row["masked_mse_by_lead"] == [0.75, 0.75]


def test_figures_by_lead_channel_and_cell_size():
    truth = np.full((3, 2, 2), 2.0)
    errors = np.arange(3)[:, None, None] * np.array([[1, 0], [3, 2]])
    row = summary(truth + errors, truth)
    assert row["mse_by_lead"] == [0, 3.5, 14] and row["mse_by_lead_weighted"] == [0, 5, 20]
    assert (row["mse_t0"], row["mse_t_in"], row["mse_t_in_after_t0"], row["mse_t_out"]) == (0, 1.75, 3.5, 14)
    assert row["channels"]["b"] == {
        "mse_t_in": 1,
        "mse_t_out": 8,
        "relative_t_in": 0.25,
        "relative_t_out": 2,
        "mse_by_lead": [0, 2, 8],
        "crps_by_lead": [0, 1, 2],
    }


def test_missing_truth_is_skipped_but_a_missing_forecast_or_span_is_null():
    truth, mean = np.zeros((2, 2, 2)), np.ones((2, 2, 2))
    truth[0, 0], mean[1, 0, 0] = np.nan, np.nan
    row = summary(mean, truth)
    assert row["mse_by_lead"] == [1, None] and row["mse_t_out"] is None and row["coverage_90"] is None


def test_a_true_standard_deviation_covers_nine_in_ten():
    truth = np.random.default_rng(0).normal(0, 3, (3, 4000, 2))
    assert summary(0 * truth, truth, np.full_like(truth, 3))["coverage_90"] == pytest.approx(0.9, abs=0.01)


def test_the_true_distribution_has_level_ranks_and_the_least_crps():
    truth = np.random.default_rng(0).normal(0, 3, (3, 4000, 2))
    narrow, true, wide = (summary(0 * truth, truth, np.full_like(truth, std)) for std in (1.5, 3, 6))
    assert true["crps"] == pytest.approx(3 / np.sqrt(np.pi), rel=0.02) and true["crps"] < min(
        narrow["crps"], wide["crps"]
    )
    np.testing.assert_allclose(true["rank_histogram"], 0.1, atol=0.01)
    assert narrow["rank_histogram"][0] > 0.2 > 0.02 > wide["rank_histogram"][0]


def test_ranks_stay_level_and_crps_right_where_it_is_often_dry():
    rng, transform, ones = np.random.default_rng(0), Transform(np.ones(2), np.full(2, 0.5)), np.ones((3, 4000, 2))
    distribution = Distribution(0.5 * ones, ones, np.array([[0], [np.inf]]), transform)
    truth, other = transform.inverse(rng.normal(0.5, 1, (2, *ones.shape)))
    score = Score(["a", "b"], 2)
    score.add(Forecast(*distribution.moments(), distribution), truth, np.ones(4000))
    assert distribution.chance_above(np.zeros(2)).mean() == pytest.approx(np.mean(truth > 0), abs=0.01)
    assert score.summary()["crps"] == pytest.approx(abs(truth - other).mean() / 2, rel=0.03)
    np.testing.assert_allclose(score.summary()["rank_histogram"], 0.1, atol=0.01)


def test_a_baseline_that_wins_is_named():
    truth, shared = np.zeros((3, 2, 2)), {"split": "test", "observed": 1.0, "points": "all", "equivariance_error": None}
    shared["imported"] = False
    model = summary(truth + np.array([1, 3]), truth) | shared | {"method": "paper"}
    baseline = summary(truth + 2, truth) | shared | {"method": "climatology"}
    assert list(remarks([model, baseline])) == [
        "On test with 100% seen, climatology beats the model on b (t_in, t_out)."
    ]
