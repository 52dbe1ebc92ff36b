"""What a fit concludes from a free run that goes far beyond the measured leads."""

from types import SimpleNamespace

import numpy as np
import pytest

from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.models.anchored.training.calibration import _after_a_long_run
from enfpde.models.anchored.training.hindcasts import Trace

LEADS = np.arange(8)


@pytest.mark.parametrize(
    ("sizes", "has_strayed", "verdict"),
    [
        (np.ones(8), LEADS < 0, "Forecasts of 70 frames keep"),
        (LEADS < 3, LEADS >= 3, "unstable within 30 frames"),
        (np.where(LEADS < 5, 1, 9), LEADS < 0, "range or spectrum within 50 frames"),
    ],
    ids=["stable", "faded after it strayed", "too large"],
)
def test_only_a_run_that_stays_realistic_by_itself_is_called_so(sizes, has_strayed, verdict, capsys):
    anomalies = sizes[:, None, None] * np.ones((4, 1))
    hindcaster = SimpleNamespace(length=8, run_freely=lambda *_: [Trace(anomalies, None, None, has_strayed)])
    errors = ErrorModel.none(1, 1).with_growth(np.array([[0.0], [1e-3], [2e-3]]), True)
    _after_a_long_run(errors, hindcaster, SimpleNamespace(largest=np.ones((3, 1))))
    assert verdict in capsys.readouterr().err
