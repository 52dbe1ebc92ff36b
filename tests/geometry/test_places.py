import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from enfpde.geometry.places import find_places, place_numbers

tables = st.lists(st.tuples(*2 * [st.sampled_from([0.0, -0.0, 0.5, 1.0, np.pi / 2, np.pi])]), max_size=12)


def as_coordinates(rows):
    return np.reshape(rows, (-1, 2)).astype(float)


@given(tables)
def test_places_share_a_number_only_if_their_coordinates_are_equal(rows):
    numbers = place_numbers(as_coordinates(rows))
    distinct = list(dict.fromkeys(rows))
    assert numbers.tolist() == [distinct.index(row) for row in rows]


@given(tables, tables)
def test_a_place_is_found_only_where_it_stands(wanted, known):
    found = find_places(as_coordinates(wanted), as_coordinates(known))
    for place, row in zip(wanted, found, strict=True):
        assert (place not in known) if row < 0 else (known[row] == place)
