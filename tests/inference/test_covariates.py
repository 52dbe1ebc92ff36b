"""What is made of a covariate that is missing, new or far out of range, against sums done by hand."""

import numpy as np
import pytest

from enfpde.geometry.kriging import Kriging, Matern
from enfpde.inference.covariates import SLOPE_DOUBT, CovariateEffects, Encoding

SLOPE, LABEL_EFFECTS = -2.0, np.array([1.0, 2.0, -3.0])
PLACES = np.array([[0.0], [1.0]])


@pytest.fixture
def effects():
    """A height with a mean of 100 and a spread of 10, and a category with three labels."""
    slopes = np.array([[SLOPE, *LABEL_EFFECTS], [0, 0, 0, 0]])[..., None]
    return CovariateEffects.none(1)._replace(
        encoding=Encoding(
            np.array([0, 1, 1, 1]), np.array([np.nan, 0, 1, 2]), np.array([100, *[1 / 3] * 3]), np.array([10, 1, 1, 1])
        ),
        slopes=slopes,
        slope_squares=slopes[0] ** 2,
        axes=np.zeros((4, 2)),
        ends=np.array([[-1.0] * 4, [1.0] * 4]),
        swing=np.zeros(4),
        places=PLACES,
        usual=np.array([[-1, 0, 0, 0], [1, 0, 0, 0.0]]),
        kriging=Kriging(Matern.of(1e-3), np.array([1, 0, 0, 0.0])),
    )


def effect_and_variance(effects, place, *given):
    values = effects.values_at(np.array([[place]]), np.array([given], float))
    return effects.on_rows(np.zeros(1), values.columns).item(), values.lasting_variance.item()


def test_known_covariates_add_their_effects_and_no_doubt(effects):
    assert effect_and_variance(effects, 0.5, 105, 2) == pytest.approx((SLOPE / 2 + LABEL_EFFECTS[2], 0))


@pytest.mark.parametrize("label", [3, np.nan])
def test_a_new_or_missing_category_gets_the_mean_of_the_others_with_their_spread(effects, label):
    assert effect_and_variance(effects, 0.5, 100, label) == pytest.approx((LABEL_EFFECTS.mean(), LABEL_EFFECTS.var()))


def test_a_missing_number_is_known_at_a_training_point_and_kriged_elsewhere(effects):
    assert effect_and_variance(effects, 1.0, np.nan, 0) == pytest.approx((SLOPE + 1, 0))
    # Two uncorrelated points leave the sill, and half of it again for their unknown mean.
    assert effect_and_variance(effects, 0.5, np.nan, 0) == pytest.approx((1, 1.5 * SLOPE**2), rel=1e-3)


def test_doubt_grows_with_the_distance_beyond_the_training_range(effects):
    assert effect_and_variance(effects, 0.5, 140, 0) == pytest.approx((4 * SLOPE + 1, (3 * SLOPE_DOUBT * SLOPE) ** 2))
    given = np.array([[140, 0], [115, 3], [np.nan, np.nan]])
    assert effects.unfamiliar(given).tolist() == [[True, False], [False, True], [False, False]]
