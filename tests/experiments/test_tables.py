import numpy as np
import pytest

from enfpde.experiments.probes import disorder
from enfpde.experiments.recipe import Experiment
from enfpde.experiments.tables import claims_sheet, results_sheet

ERRORS = {  # of u and v, for each seed
    "good": [(1, 1), (3, 1)],
    "mixed": [(1, 5), (1, 5)],
    "unstable": [(1, 1), (None, None)],
    "persistence": [(9, 7)],
    "dmd": [(8, 8)],
}
RECORDS = [
    {"method": method, "case": "", "split": "test", "observed": 1.0, "field": field, "t_in": error}
    for method, seeds in ERRORS.items()
    for errors in seeds
    for field, error in zip("uv", errors, strict=True)
]


def experiment(**more):
    least = {"title": "", "figures": ["t_in"], "cases": [{"data": {"recipe": ""}}], "methods": {"good": {"fit": {}}}}
    return Experiment.parse(least | more, "")


@pytest.mark.parametrize(
    ("of", "below", "times", "verdict"),
    [
        ("good", "dmd", 1, "reproduced"),
        ("good", "dmd", 0.25, "not reproduced"),
        ("good", "mixed", 1, "not reproduced"),
        ("good", "unstable", 1, "reproduced"),
        ("unstable", "dmd", 1, "not reproduced"),
        ("good", "absent", 1, "not tested"),
        ("good", 2.5, 1, "reproduced"),
        ("good", 1.5, 1, "not reproduced"),
    ],
)
def test_a_claim_must_hold_for_the_mean_in_every_field(of, below, times, verdict):
    claim = {"text": "", "of": {"method": of}, "below": {"method": below} if isinstance(below, str) else below}
    assert claims_sheet(experiment(claims=[claim | {"times": times}]), RECORDS).rows[0][1] == verdict


def test_the_table_has_the_best_simple_baseline_and_what_was_not_run():
    published = [{"method": "good", "t_in": 0.5, "t_out": 2}, {"method": "other", "t_in": 4}]
    sheet = results_sheet(experiment(published=published), RECORDS)
    assert sheet.headings == ["field", "method", "t_in", "published"]
    assert sheet.rows[0] == ["u", "good", "2.00e0 ± 1.4e0", "5.00e-1 / 2.00e0"]
    assert [row[:2] for row in sheet.rows if row[1] in ("dmd", "persistence")] == [["u", "dmd"], ["v", "persistence"]]
    assert sheet.rows[-1] == ["", "other (not run here)", "–", "4.00e0"]


def test_disorder_is_zero_for_paths_that_coincide_and_a_third_of_their_length_by_chance():
    noise = np.random.default_rng(0).normal(size=(100, 10, 3))
    assert disorder(np.arange(10.0)[:, None] + 0.01 * noise) == 0
    assert disorder(noise) == pytest.approx(3.3, abs=0.2)
