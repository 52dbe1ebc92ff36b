import numpy as np
import pytest

from enfpde.inference.trust import earned_trust


def trust(share, noise, windows, steps, leads=5):
    """Where the truth adds `share` of the model's departure, and noise of that relative variance."""
    predicted = np.ones((windows, leads, 1))
    return earned_trust(share * predicted, predicted, (share**2 + noise) * predicted, steps)[1:, 0]


def test_an_exact_model_is_trusted_at_once_and_a_harmful_one_never():
    assert trust(1, 0, windows=1, steps=4) == pytest.approx(1)
    assert not trust(-0.5, 0, windows=40, steps=400).any()


def test_noisy_evidence_counts_by_its_independent_spans():
    assert not trust(1, 16, windows=1, steps=4).any()
    assert trust(1, 1, windows=16, steps=16) == pytest.approx(1 - np.sqrt([1, 2, 3, 4]) / 16)
    assert trust(0.6, 1, windows=10_000, steps=10**6) == pytest.approx(0.6, abs=0.01)
