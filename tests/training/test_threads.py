"""The learner gives up threads while other programs have the cores."""

import torch

from kraal.training import threads


def test_threads_follow_the_cores_that_others_leave(monkeypatch):
    # Each second, others use 0.1, 2.9, 9 and 0.2 cores.
    readings = iter([(0, 0), (1, 0.1), (2, 3.0), (3, 12.0), (4, 12.2)])
    monkeypatch.setattr(threads.ThreadShare, "_read", lambda self: next(readings))
    monkeypatch.setattr(threads, "own_cpus", lambda: set(range(6)))
    monkeypatch.setattr(torch, "set_num_threads", (chosen := []).append)
    share = threads.ThreadShare(most=4)
    for _ in range(4):
        share.adjust()
    assert chosen == [3, 1, 4]
