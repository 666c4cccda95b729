"""Worker, replay and learner agree on every stored step."""

import numpy as np
import pytest
import torch

from kraal.recipes.apex.curriculum import Level
from kraal.recipes.apex.sequences import Pick, Rules
from kraal.recipes.apex.worker import Worker, epsilon_ladder
from tests.apex.support import SMALL_DHC, System, make_config

LEVELS = [Level(1, 2), Level(2, 3), Level(5, 6)]
FORMS = {
    "default": {"sequence_steps": 4},
    "burn-in": {"sequence_steps": 3, "burn_in_steps": 2, "n_step": 4, "reward": "environment"},
    "dhc": SMALL_DHC,
}


class Played:
    """Episodes, the Q-values that their worker saw, and a batch of all their sequences."""

    def __init__(self, monkeypatch, **changes):
        self.system = System(**changes | {"max_episode_steps": 11, "epsilon": 0.8})
        self.q, make_episode = [], Rules.episode

        def spy(rules, frames, q, *rest):
            self.q.append(q.copy())
            return make_episode(rules, frames, q, *rest)

        monkeypatch.setattr(Rules, "episode", spy)
        self.episodes = self.system.episodes(LEVELS, 30)
        assert {episode.solved for episode in self.episodes} == {True, False}
        self.rules = Rules.from_config(self.system.config)
        self.places = [
            (index, number)
            for index, episode in enumerate(self.episodes)
            for number in range(len(episode.priorities))
        ]
        self.batch = self.rules.batch(
            [Pick(self.episodes[i], number, id, 1.0) for id, (i, number) in enumerate(self.places)]
        )


@pytest.fixture(params=FORMS)
def played(request, monkeypatch):
    return Played(monkeypatch, **FORMS[request.param])


def test_initial_priorities_are_the_learners_errors(played):
    initial = np.concatenate([episode.priorities for episode in played.episodes])
    lesson = played.system.learning.learn(played.batch, lr=0.0)
    np.testing.assert_allclose(lesson.priorities, initial[played.batch.ids], atol=1e-3)
    assert lesson.transitions == sum(episode.transitions for episode in played.episodes)


def test_a_stored_sequence_reproduces_the_workers_values(played):
    batch = played.batch
    teams = np.split(played.system.learning.unroll(batch)[1], batch.teams.cumsum()[:-1], axis=1)
    for id, q in zip(batch.ids, teams, strict=True):
        index, number = played.places[id]
        first, _, last = played.rules.bounds(number, len(played.q[index]) - 1)
        expected = played.q[index][first : last + 1]
        np.testing.assert_allclose(q[: len(expected)], expected, atol=1e-3)


def test_the_published_target_bootstraps_a_time_out_and_not_a_success(monkeypatch):
    played = Played(monkeypatch, **SMALL_DHC | {"gamma": 0.7})
    for episode, all_q in zip(played.episodes, played.q, strict=True):
        [agent] = np.flatnonzero(episode.learns)
        q, frames, steps = all_q[:, agent], episode.frames[:, agent], len(all_q) - 1
        assert (frames["reward"][steps - 1] == 3) == episode.solved
        assert episode.solved or steps == 11
        for t, priority in enumerate(episode.priorities):
            end = min(t + 2, steps)
            target = sum(0.7 ** (k - t) * frames["reward"][k] for k in range(t, end))
            if not (episode.solved and end == steps):
                target += 0.7 ** (end - t) * q[end].max()
            error = abs(target - q[t, frames["action"][t]])
            assert priority == pytest.approx(max(error, 1e-4), abs=1e-5)


def test_states_start_at_zero_and_only_learners_explore(played):
    explored = False
    for episode, q in zip(played.episodes, played.q, strict=True):
        assert not episode.states[0].any()
        strayed = (episode.frames["action"] != q.argmax(axis=-1)).any(axis=0)
        assert not strayed[~episode.learns].any()
        explored |= strayed.any()
    assert explored


@pytest.mark.parametrize("double_q", [False, True])
def test_the_gradient_is_that_of_a_weighted_huber_loss(monkeypatch, double_q):
    played = Played(monkeypatch, **SMALL_DHC | {"double_q": double_q, "n_step": 1})
    learning, teams = played.system.learning, played.batch.teams
    batch = played.batch._replace(weights=np.linspace(0.1, 1, len(teams), dtype=np.float32))
    for parameter in learning.target.parameters():
        parameter += 0.3 * torch.randn_like(parameter)

    rows, q, target_q = learning.unroll(batch)
    row_of = np.cumsum(np.arange(len(q))[:, None] <= batch.steps).reshape(q.shape[:2]) - 1
    t, a = np.nonzero(batch.learnt)
    following = target_q[t + 1, a, (q if double_q else target_q)[t + 1, a].argmax(axis=1)]
    following[batch.solved[a] & (t + 1 == batch.steps[a])] = 0
    losses = torch.nn.functional.huber_loss(
        rows[row_of[t, a], batch.frames["action"][t, a].astype(int)],
        torch.tensor(batch.frames["reward"][t, a] + 0.99 * following),
        reduction="none",
    )
    loss = (losses * torch.tensor(batch.weights.repeat(teams)[a])).mean()
    expected = torch.autograd.grad(loss, list(learning.network.parameters()))

    assert learning.learn(batch, lr=0.0).metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
    for parameter, gradient in zip(learning.network.parameters(), expected, strict=True):
        torch.testing.assert_close(parameter.grad, gradient, atol=1e-5, rtol=1e-3)


def test_the_target_network_is_copied_at_its_interval(monkeypatch):
    played = Played(monkeypatch, target_update_interval=2)
    learning, same = played.system.learning, []
    for _ in range(4):
        learning.learn(played.batch, lr=0.01)
        pairs = zip(learning.network.parameters(), learning.target.parameters(), strict=True)
        same.append(all(torch.equal(*pair) for pair in pairs))
    assert same == [False, True, False, True]


def test_an_agent_shares_in_the_rewards_of_those_it_hears():
    alone, shared = (
        System(reward_share=share, max_episode_steps=5).episodes([Level(5, 8)], 1)[0].frames[:-1]
        for share in (0, 0.25)
    )
    for own, frames in zip(alone["reward"], shared, strict=True):
        theirs = [own[heard[1:][heard[1:] >= 0]].sum() for heard in frames["neighbours"]]
        np.testing.assert_allclose(frames["reward"], own + 0.25 * np.array(theirs), atol=1e-6)
    assert (alone["reward"] != shared["reward"]).any()


def test_each_worker_has_its_own_epsilon():
    config = make_config(**SMALL_DHC | {"actor_num": 20, "env_num": 1})
    workers = [Worker(config | {"actor_index": index}) for index in range(20)]
    published = [0.4 ** (1 + 7 * index / 19) for index in range(20)]
    np.testing.assert_allclose([worker.epsilons[0] for worker in workers], published)
    assert [worker._counted[0] for worker in workers] == [False] * 12 + [True] * 8
    assert 0 < epsilon_ladder(1, 0.4, 7)[0] < 0.1


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_curriculum_hears_from_any_number_of_workers(workers):
    config = make_config(actor_num=workers, env_num=1) | {"actor_index": workers - 1}
    assert Worker(config)._counted.all()


def test_a_worker_never_plays_on_weights_of_its_own():
    with pytest.raises(RuntimeError, match="set_weights"):
        Worker(make_config()).play(LEVELS)
