"""The training score favours neither short episodes nor long ones."""

import json
from itertools import count
from statistics import fmean

import numpy as np
import pytest

from kraal.envs._base import Scoreboard, add_games
from kraal.training.metrics import Metrics

LONG = 30


class Lottery:
    """An actor whose episodes pay 1 at once, 3 times in 4, or else 0 after LONG steps."""

    def __init__(self, index, copies, rng, actors=1):
        self.actors = actors
        self.index, self.rng, self.board, self.restarted = index, rng, Scoreboard(copies), True
        self.wins = (rng.random(copies) < 0.75).tolist()

    def play(self, metrics, steps=5, labelled=True):
        for _ in range(steps):
            for copy, wins in enumerate(self.wins):
                over = wins or self.board.steps[copy] == LONG - 1
                self.board.add(copy, float(wins), over)
                if over:
                    self.board.note("won", float(wins))
                    self.wins[copy] = self.rng.random() < 0.75
        report = self.board.take() | {"actor": self.index, "restarted": self.restarted}
        report["actors"] = self.actors
        if not labelled:
            report.pop("episode_copies", None)
        metrics.add_report(report)
        metrics.steps += steps * len(self.wins)
        self.restarted = False


def resumed(metrics, episodes_go_on=False):
    again = Metrics()
    again.set_state(json.loads(json.dumps(metrics.get_state(None))), episodes_go_on)
    return again


@pytest.mark.parametrize("event", ["resume", "lost actors"])
@pytest.mark.parametrize(("actors", "copies"), [(1, 1), (1, 4), (2, 8), (16, 1), (2, 40)])
def test_the_score_is_unbiased_whenever_it_counts(actors, copies, event):
    rng, firsts, by_round = np.random.default_rng(0), [], {}
    for _ in range(40):
        metrics = Metrics()
        for sitting in range(2):
            players, full = [Lottery(index, copies, rng, actors) for index in range(actors)], []
            if sitting and event == "resume":
                metrics = resumed(metrics)
            for turn in count():
                for player in players:
                    player.play(metrics)
                if metrics.window.is_full:
                    full.append(metrics.score)
                if sitting:
                    by_round.setdefault(turn, []).append(metrics.score)
                if len(full) == 3:
                    break
            firsts.append(full[0])
    assert fmean(firsts) == pytest.approx(0.75, abs=0.04)
    assert all(fmean(each) < 0.85 for each in by_round.values() if len(each) == 40)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_first_episodes_to_end_reach_no_target(labelled):
    metrics, player = Metrics(), Lottery(0, 100, np.random.default_rng(0))
    for _ in range(3):
        player.play(metrics, steps=9, labelled=labelled)
        assert metrics.episodes > 20 and metrics.score is None and not metrics.reached(0.9)
    for _ in range(3):
        player.play(metrics, steps=9, labelled=labelled)
    row = metrics.take_row(None)
    assert row["mean_info_won"] == row["mean_episode_rewards"] < 0.85 and metrics.reached(0.4)


def report(actor, rewards, **more):
    return {"actor": actor, "episode_rewards": rewards} | more


def test_one_copy_gives_its_last_20_and_a_resume_keeps_no_figure_for_long():
    metrics = Metrics()
    metrics.add_report(report(0, list(range(30)), info_old=[1] * 30))
    assert metrics.score == fmean(range(10, 30))
    assert resumed(metrics).reached(19)
    same, fresh = resumed(metrics, episodes_go_on=True), resumed(metrics)
    for each in (metrics, same, fresh):
        each.add_report(report(0, [100] * 10))
    assert same.score == metrics.score and same.reached(20)
    assert fresh.score == (100 + 19.5) / 2 and not fresh.reached(20)
    assert "mean_info_old" not in fresh.take_row(None)
    fresh.add_report(report(0, [100] * 10))
    assert fresh.reached(100)


def test_an_actor_that_is_gone_stops_counting_and_one_that_keeps_failing_counts():
    metrics = Metrics()
    metrics.add_report(report(0, [0] * 20))
    for _ in range(20):
        metrics.add_report(report(1, [1]))
    assert metrics.reached(1)
    metrics = Metrics()
    for _ in range(3):
        metrics.add_report(report(0, [1] * 7, restarted=True))
    assert metrics.reached(1)


def test_figures_stay_with_their_games_and_odd_ones_are_left_out():
    board, total, metrics = Scoreboard(2), {}, Metrics()
    for copy, figures in [(0, {}), (1, {"a": 1e308}), (0, {"a": 1e308, "b": 2.0}), (1, {})]:
        board.add(copy, 1.0, True)
        for key, value in figures.items():
            board.note(key, value)
        add_games(total, board.take())
    assert total["info_a"] == [None, 1e308, 1e308, None] and total["info_b"][2] == 2
    metrics.add_report(total | {"info_c": ["x", np.nan, np.inf, 10**400], "info_d": 3})
    row = metrics.take_row(None)
    assert (row["mean_info_a"], row["mean_info_d"]) == (1e308, 3) and "mean_info_c" not in row
