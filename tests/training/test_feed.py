import jax
import numpy as np
import pytest

from enfpde.training import feed
from enfpde.training.feed import Feed, SharedRows, draw, gather_rows

WINDOWS = np.arange(200)[:, None] + np.arange(3)
EXAMPLES = SharedRows(lambda numbers: np.outer(numbers, np.ones(8, np.float32)), WINDOWS), np.arange(200)


@pytest.mark.parametrize("room", [2**20, 8000], ids=["resident", "streamed"])
def test_columns_stay_together_and_every_example_gets_its_turn(monkeypatch, room):
    monkeypatch.setattr(feed, "room_for_data", lambda: room)
    source, step, seen, shapes = Feed(EXAMPLES, 10, 1200, [0], jax.device_put), 0, [], set()
    while step < 1200:
        pool, end = source.pool(step, 1200)
        frames, firsts = gather_rows(draw(pool, 10 * (end - step), jax.random.key(step)))
        np.testing.assert_array_equal(frames[..., 0], WINDOWS[firsts])
        step, seen, shapes = end, [*seen, *firsts.tolist()], shapes | {pool[0].rows.shape}
    assert set(seen) == set(range(200)) and source.streams == (room == 8000)
    assert shapes == {(202, 8)} or (len(shapes) == 1 and pool[0].rows.nbytes < room / 4)
