"""Each rule of the back-test: what a case hides, how cases are scored, and which candidate wins."""

import json
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import xarray as xr

import enfpde
from enfpde.geometry.places import find_places
from enfpde.inference.calibration import Calibration
from enfpde.inference.distribution import HALF_WIDTH_90, Distribution
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.models.anchored import choice
from enfpde.models.anchored.backtest import BackTest, BackTestResult
from enfpde.models.anchored.backtest.cases import FILLING, BackTestCase, tasks_for
from enfpde.training.loop import Trainer

FRAMES = 200
STATIONS = 20
TEST_FROM = 160


class Read(Exception):
    """Ends a fit as soon as it has read its record."""


@pytest.fixture(scope="module")
def backtest(shared_cli):
    """Each value tells its own frame and station. The first five stations are often out together."""
    rng = np.random.default_rng(0)
    values = 100.0 * np.arange(FRAMES)[:, None] + np.arange(STATIONS)
    values[rng.random(FRAMES) < 0.3, :5] = np.nan
    places = {axis: ("station", rng.random(STATIONS)) for axis in "xy"}
    data = xr.Dataset({"u": (("time", "station"), values)}, {"time": np.arange(float(FRAMES)), **places})
    enfpde.import_data(data, "log", missing="none", workdir=shared_cli.folder)

    def stop(selection, _):
        raise Read(selection._backtest)

    with patch.object(choice.FormSelection, "best_without_a_network", stop), pytest.raises(Read) as stopped:
        enfpde.fit("log", workdir=shared_cli.folder)
    return stopped.value.args[0]


def cases_of(backtest, kind):
    cases = [case for case in backtest.cases if case.task[0] == kind]
    assert cases
    return cases


def given(case):
    return case.observations.values.ravel()


def scored(case):
    return case.truth[np.isfinite(case.truth)]


def test_every_task_is_drawn_and_no_case_is_given_its_answer_or_sees_the_test_split(backtest):
    assert {case.task for case in backtest.cases} == set(tasks_for(backtest.record))
    for case in backtest.cases:
        assert not np.isin(scored(case), given(case)).any()
        assert max(given(case).max(), scored(case).max()) // 100 < TEST_FROM


def test_a_case_belongs_to_the_fold_of_the_frame_that_it_starts_from(backtest):
    for case in backtest.cases:
        assert round(case.observations.start + case.leads[0]) in backtest.record.folds[case.fold]


def test_a_forecast_reads_nothing_after_its_start(backtest):
    for case in backtest.cases:
        assert case.task[0] == FILLING or case.observations.leads.max() <= case.leads[0]


def test_a_new_station_is_hidden_in_every_frame_and_a_gap_only_in_the_last(backtest):
    for case in cases_of(backtest, "new"):
        assert (find_places(case.at, case.observations.coordinates) < 0).all()
    with_a_past = [case for case in cases_of(backtest, "gaps") if case.task[1] > 1]
    assert any(np.isin(case.truth[0] - 100, given(case)).any() for case in with_a_past)


def test_filling_hides_gaps_like_the_datas_own_and_reads_both_sides(backtest):
    cases = cases_of(backtest, FILLING)
    assert np.mean([set(scored(case) % 100) == {0, 1, 2, 3, 4} for case in cases]) > 0.5
    assert (
        np.mean([case.observations.leads.min() < case.leads[0] < case.observations.leads.max() for case in cases]) > 0.9
    )


def test_the_score_is_the_log_of_the_crps_in_spreads_and_a_perfect_task_has_a_floor(backtest):
    spread = backtest.record.data.normaliser.scaling.spread[0]
    for error in (0, 0.5 * spread):
        forecasts = [
            Distribution(np.nan_to_num(case.truth) + error, np.full(case.truth.shape, 1e-9)) for case in backtest.cases
        ]
        scores = backtest._outcome(forecasts).scores
        np.testing.assert_allclose(np.exp(scores.compressed()), error / spread + 1e-4, rtol=1e-3)


def test_a_forecast_beyond_a_detection_limit_is_not_blamed_for_how_far():
    limit = np.ones((1, 2, 1))
    case = BackTestCase(("all", 1), 0, None, np.zeros(1), None, limit, -limit.astype(int))
    forecast = Distribution(np.array([[[0.2], [3.0]]]), 0.1 * limit)
    np.testing.assert_allclose(case.truth_for(forecast).ravel(), [0.2, 1])


def test_the_cheaper_back_test_has_a_third_of_the_cases(backtest):
    assert isinstance(cheaper := backtest.cheaper(), BackTest)
    assert len(cheaper.cases) == np.ceil(len(backtest.cases) / 3)


def test_calibration_makes_the_interval_cover_ninety_percent_at_each_lead():
    rng = np.random.default_rng(0)
    leads = rng.choice([0.0, 1, 8], (6000, 1))
    errors = rng.normal(size=leads.shape) * np.select([leads == 0, leads == 1], [0.6, 1], 2)
    ones = np.ones_like(leads)
    factors = Calibration.fit(errors, leads, ones / 2, ones).factor(leads, ones / 2, ones)
    for lead in (0, 1, 8):
        assert np.mean((abs(errors) < HALF_WIDTH_90 * factors)[leads == lead]) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize(("crps", "winner"), [(0.9, "linear"), (0.8, "anchors")])
def test_a_network_must_win_by_its_margin(crps, winner, tmp_path):
    def candidate(model, crps):
        return choice.Candidate([model], BackTestResult(np.ma.log([[crps]]), list))

    linear = candidate(SimpleNamespace(form="linear"), 1.0)
    network = candidate(Mock(AbstractNetworkModel, form="anchors"), crps)
    contest = choice.FormSelection(None, None, Trainer(tmp_path, 0, ""))
    assert contest.best([linear, network], "Here", choice.NETWORK_MARGIN).model.form == winner


@pytest.mark.parametrize(("val_errors", "is_trained"), [([9, 4, 2, 1], True), ([2, 1.1, 1, 1.3], False)])
def test_a_trial_that_is_behind_goes_on_only_if_it_was_still_improving(val_errors, is_trained, tmp_path):
    trainer = Trainer(tmp_path, 0, "")
    log = [{"phase": "a", "step": 1, "steps": 4, "train_mse": 1, "val_mse": each} for each in val_errors]
    (trainer.for_trial().folder / "log.json").write_text(json.dumps(log))
    contest = choice.FormSelection(None, None, trainer)
    contest.forecasts_of = lambda models: choice.Candidate(models, BackTestResult(np.ma.log([[1.5]]), list))
    rival = choice.Candidate([SimpleNamespace(form="linear")], BackTestResult(np.ma.log([[1.0]]), list))
    assert contest.is_worth_training(Mock(trial=Mock(AbstractNetworkModel, form="lattice")), rival) is is_trained


def test_a_stronger_transform_must_win_by_more_than_a_standard_error():
    plain = np.zeros(4)
    by_chance = np.array([-1.0, 0.9, -1, 0.9])
    throughout = np.array([-0.05, -0.06, -0.04, -0.05])
    scores = np.ma.array([np.column_stack([plain, plain]), np.column_stack([by_chance, throughout])])
    assert choice._first_near_the_best(scores).tolist() == [0, 1]
