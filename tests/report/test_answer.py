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


@pytest.mark.parametrize(
    ("coverage", "apart", "says"),
    [
        (0.9, None, "hold: the truth lay in the 90% interval 90% of the time."),
        (0.9, 0.6, "90% of the time. But where it had no sensor they are too narrow, with 60%."),
        (0.99, 0.88, "are wider than they need be: the truth lay in the 90% interval 99% of the time. But where"),
        (0.952, 0.847, "hold: the truth lay in the 90% interval 95% of the time, and 85% of the time where"),
    ],
)
def test_error_bars_are_judged_apart_where_no_sensor_stands(coverage, apart, says):
    assert says in list(answer(rows([0, 1, 2, 3], coverage, coverage_90_left_out=apart), LAYOUT))[-1]


@pytest.mark.parametrize(
    ("interval", "leads"), [(1.0, ["1 frame", "2 frames"]), (0.5, ["0.5 time units", "1 time unit"])]
)
def test_leads_with_no_unit_are_those_of_the_charts(interval, leads):
    assert scorecard(rows([0, 1, 2, 3]), Layout(None, Clock("1"), interval, {"t": "K"})).leads[:2] == leads


def test_the_scorecard_names_the_best_simple_method_of_each_lead():
    leads, cells = scorecard(rows([0, 0.8, 4, 7]), LAYOUT)
    assert leads == ["6 hours", "12 hours", "18 hours"]
    assert cells["t (K)"] == [
        ("0.8", "20% below persistence", 2),
        ("4", "level with persistence", 0),
        ("7", "40% above climatology", -3),
    ]
