import numpy as np
import pytest

from enfpde.data.clock import Clock
from enfpde.data.store import Layout
from enfpde.report.answer import answer, scorecard

LAYOUT = Layout(None, Clock("hours"), 6.0, {"t": "K"})


def rows(ours, coverage=0.9, trial=(), **channel):
    errors = {"anchored": ours, "persistence": [0, 1, 4, 9], "climatology": [5, 5, 5, 5]}
    shared = {"split": "test", "observed": 1.0, "points": "all", "coverage_90": 0.9} | dict(trial)
    channel["coverage_90_by_lead"] = np.append(1, np.broadcast_to(coverage, 3))
    squares = {method: list(np.square(each)) for method, each in errors.items()}
    return [
        shared | {"method": name, "mse_by_lead": own, "channels": {"t": channel | {"mse_by_lead": own}}}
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


def test_it_names_the_leads_at_which_a_simple_method_wins():
    assert "It loses to climatology at 18 hours. It loses to persistence at 12 hours." in next(
        answer(rows([0, 0.5, 4.5, 6]), LAYOUT)
    )


@pytest.mark.parametrize(
    ("coverage", "apart", "says"),
    [
        (0.9, None, "hold: the truth lay in the 90% interval 90% of the time."),
        (0.83, None, "are too narrow: the truth lay in the 90% interval 83% of the time."),
        ([0.95, 0.95, 0.8], None, "90% of the time. At the worst lead that falls to 80%."),
        (0.9, 0.6, "left out of the readings, its error over all leads is 2 K, and the bars are too narrow, with 60%."),
        (0.99, 0.88, "are wider than they need be: the truth lay in the 90% interval 99% of the time. At stations"),
        (0.952, 0.847, "hold: the truth lay in the 90% interval 95% of the time. At stations left out of the"),
    ],
)
def test_error_bars_are_judged_after_lead_0_and_apart_where_no_sensor_stands(coverage, apart, says):
    assert says in next(answer(rows([0, 1, 2, 3], coverage, coverage_90_left_out=apart, mse_left_out=4), LAYOUT))


def test_the_harder_trials_are_in_the_verdict_and_on_the_scorecard():
    harder = rows([3, 2, 2, 2], trial={"observed": 0.05}) + rows([0, 2, 2, 2], 0.5, {"points": "withheld"})
    whole, withheld, sparse, _ = answer(harder + rows([0, 0.5, 1, 1], trial={"points": "kept"}), LAYOUT)
    assert whole.startswith("For t, the model beats")
    assert withheld.startswith("For t at the withheld points, the model does not") and "too narrow" in withheld
    assert sparse.startswith("For t from 5% of the points") and "At lead 0 its error is" in sparse
    assert [cell.lead for cell in scorecard(harder, LAYOUT)["t (K), from 5% of the points"]][:2] == [
        "0 hours",
        "6 hours",
    ]


@pytest.mark.parametrize(
    ("interval", "leads"), [(1.0, ["1 frame", "2 frames"]), (0.5, ["0.5 time units", "1 time unit"])]
)
def test_leads_with_no_unit_are_those_of_the_charts(interval, leads):
    cells = scorecard(rows([0, 1, 2, 3]), Layout(None, Clock("1"), interval, {"t": "K"}))["t (K)"]
    assert [cell.lead for cell in cells[:2]] == leads


def test_the_scorecard_names_the_best_simple_method_of_each_lead():
    assert scorecard(rows([0, 0.8, 4, 7]), LAYOUT)["t (K)"] == [
        ("6 hours", "0.8", "20% below persistence", "", 2),
        ("12 hours", "4", "level with persistence", "", 0),
        ("18 hours", "7", "40% above climatology", "", -3),
    ]
