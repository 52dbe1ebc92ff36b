"""Finding the integrals that training frames conserve."""

import numpy as np

from enfpde.models.anchored.training.survey import Integrals, constant_combinations


def test_a_reaction_that_turns_two_of_u_into_one_of_v_conserves_their_weighted_sum_and_an_inert_field():
    rng = np.random.default_rng(0)
    starts, reacted = rng.random((5, 1, 4)), rng.random((5, 9, 2))
    means = starts + reacted @ np.array([[-2, 1, 0, 0], [0, 0, 0, 1e-3]])
    means[0, 3] = np.nan
    spread = np.array([2.0, 0.5, 3.0, 1.0])
    found = Integrals(np.ones(1), constant_combinations(list(means / spread)))
    assert sorted(found.describe(["u", "v", "inert", "leaky"], spread)) == ["inert", "u + 2 v"]
