"""The interval of a gain, on errors whose true ratio is known."""

import numpy as np
import pytest

from enfpde.report.gains import Comparison, Trial, block_weights


def comparison(rng, ratio, windows, overlap, block):
    """Each window's square error is the mean of `overlap` independent ones, most of which its neighbours share."""
    rows = []
    for method, size in (("anchored", ratio**2), ("persistence", 1)):
        squares = size * np.convolve(rng.chisquare(8, windows + overlap - 1) / 8, np.ones(overlap) / overlap, "valid")
        by_window = {"squares": {"t": squares[:, None]}, "counts": {"t": np.ones((windows, 1))}, "blocks": [block]}
        channels = {"t": {"mse_by_lead": [squares.mean()]}}
        rows.append({"method": method, "windows": windows, "by_window": by_window, "channels": channels})
    return Comparison.of("t", Trial(rows[0], rows[1:]))


def test_a_resample_has_as_many_windows_in_whole_blocks():
    weights = block_weights(12, 12)
    assert np.all(weights == 1) and np.all(block_weights(13, 4).sum(axis=1) == 13)


@pytest.mark.parametrize(("windows", "overlap"), [(12, 1), (60, 1), (60, 10)])
def test_the_interval_holds_the_true_ratio_about_nine_times_in_ten(windows, overlap):
    rng = np.random.default_rng(0)
    low, high = np.array([comparison(rng, 0.8, windows, overlap, 2 * overlap).interval[:, 0] for _ in range(150)]).T
    assert 0.8 < np.mean((low < 0.8) & (high > 0.8)) < 0.97


def test_a_gain_that_chance_could_explain_is_no_win():
    rng = np.random.default_rng(1)
    equals = [comparison(rng, 1, 12, 1, 1) for _ in range(100)]
    assert np.mean([each.ratios[0] < 0.98 for each in equals]) > 0.3
    assert np.mean([each.wins[0] for each in equals]) < 0.1
    assert comparison(rng, 0.5, 12, 1, 1).wins[0] and comparison(rng, 2, 12, 1, 1).losses[0]
