import numpy as np
import pytest

from enfpde.data.windows import Windows


@pytest.mark.parametrize("limit", [10, 20, 40])
def test_a_few_windows_come_from_all_stages_of_the_trajectories(limit):
    windows = Windows([np.arange(51.0)] * 40, frame_interval=1.0, length=2, shortest=2)
    firsts = [window.frames[0] for window in windows.spread(limit)]
    assert len(firsts) == limit
    assert np.histogram(firsts, bins=3, range=(0, 50))[0].min() >= limit / 5


@pytest.mark.parametrize("limit", [None, 7, 9, 100])
def test_no_window_comes_twice(limit):
    windows = Windows([np.arange(10.0)], frame_interval=1.0, length=2, shortest=2)
    firsts = [window.frames[0] for window in windows.spread(limit)]
    assert firsts == sorted(set(firsts)) and len(firsts) == min(limit or 9, 9)
