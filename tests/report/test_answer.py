import numpy as np
import pytest

from enfpde.data.clock import Clock
from enfpde.data.store import Layout
from enfpde.report.answer import answer, scorecard

LAYOUT = Layout(None, Clock("hours"), 6.0, {"t": "K"})


def rows(ours, coverage=0.9, **more):
    errors = {"anchored": ours, "persistence": [0, 1, 4, 9], "climatology": [5, 5, 5, 5]}
    shared = {"split": "test", "observed": 1.0, "points": "all", "coverage_90": coverage} | more
    squares = {method: list(np.square(each)) for method, each in errors.items()}
    return [
        shared | {"method": name, "mse_by_lead": own, "channels": {"t": {"mse_by_lead": own}}}
        for name, own in squares.items()
    ]


@pytest.mark.parametrize(
    ("ours", "says"),
    [
        ([0, 0.8, 2, 6], "up to 12 hours ahead. Its error is 20% below that of persistence at 6 hours, and 50% below"),
        ([0, 0.1, 1, 1], "as far as was tested. Its error is 10 times smaller than that of persistence at 6 hours"),
        (
            [0, 1.5, 5, 5],
            "does not beat the best simple method: its error is 50% above that of persistence at 6 hours.",
        ),
        (
            [0, 1, 3, 5],
            "at first: its error is level with that of persistence at 6 hours. It does at 1 of the 3 leads.",
        ),
        ([0, np.nan, 3, 5], "cannot be compared"),
    ],
)
def test_it_says_how_far_ahead_and_by_how_much_the_model_wins(ours, says):
    assert says in next(answer(rows(ours), LAYOUT))


def test_error_bars_hold_only_if_they_do_where_no_sensor_stands():
    assert "hold" in list(answer(rows([0, 1, 2, 3]), LAYOUT))[-1]
    said = list(answer(rows([0, 1, 2, 3], coverage_90_left_out=0.6), LAYOUT))[-1]
    assert "too narrow" in said and "60% of the time where it had no sensor" in said


def test_the_scorecard_names_the_best_simple_method_of_each_lead():
    leads, cells = scorecard(rows([0, 0.8, 4, 7]), LAYOUT)
    assert leads == ["6 hours", "12 hours", "18 hours"]
    assert cells["t (K)"] == [
        ("0.8", "20% below persistence", 2),
        ("4", "level with persistence", 0),
        ("7", "40% above climatology", -3),
    ]
