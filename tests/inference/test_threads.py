"""Work on several cores gives what it gives on one."""

import threading

from enfpde.inference import threads


def test_jobs_run_at_the_same_time_and_their_results_keep_their_order(monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: (None, 2))
    second_is_done = threading.Event()

    def job(number):
        if number == 1:
            second_is_done.set()
        return number, second_is_done.wait(timeout=60)

    assert list(threads.side_by_side(job, range(3))) == [(0, True), (1, True), (2, True)]
