"""Worker, replay and learner agree on every stored step."""

import numpy as np
import pytest
import torch

from kraal.pathfinding import worker
from kraal.pathfinding.curriculum import Level
from kraal.pathfinding.policy import input_count
from kraal.pathfinding.sequences import Sample, bounds, make_batch, make_episode
from kraal.pathfinding.update import DeviceBatch, QLearning
from tests.apex.support import SMALL_DHC, System, make_settings, make_worker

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
        self.settings, self.q = self.system.settings, []

        def spy(settings, frames, q, *rest):
            self.q.append(q.copy())
            return make_episode(settings, frames, q, *rest)

        monkeypatch.setattr(worker, "make_episode", spy)
        self.episodes = self.system.episodes(LEVELS, 30)
        assert {episode.solved for episode in self.episodes} == {True, False}
        self.places = [
            (index, number)
            for index, episode in enumerate(self.episodes)
            for number in range(len(episode.priorities))
        ]
        samples = [Sample(self.episodes[i], n, id, 1.0) for id, (i, n) in enumerate(self.places)]
        self.batch = make_batch(self.settings, samples)

    def tensors(self, device="cpu"):
        return DeviceBatch(self.batch, input_count(self.settings), device)


@pytest.fixture(params=FORMS)
def played(request, monkeypatch):
    return Played(monkeypatch, **FORMS[request.param])


def test_initial_priorities_are_the_learners_errors(played):
    initial = np.concatenate([episode.priorities for episode in played.episodes])
    result = played.system.algorithm.update(played.batch, lr=0.0)
    np.testing.assert_allclose(result.priorities, initial[played.batch.ids], atol=1e-3)
    assert result.transitions == sum(episode.transitions for episode in played.episodes)


def test_a_stored_sequence_reproduces_the_workers_values(played):
    batch = played.batch
    values = played.tensors().q_values(played.system.algorithm.network).detach().numpy()
    teams = np.split(values, batch.teams.cumsum()[:-1], axis=1)
    for id, q in zip(batch.ids, teams, strict=True):
        index, number = played.places[id]
        first, _, last = bounds(played.settings, number, len(played.q[index]) - 1)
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
@pytest.mark.parametrize("team_weight", [0, 0.6])
def test_the_gradient_is_the_clipped_error_times_the_own_value(monkeypatch, double_q, team_weight):
    """No gradient passes through a target, nor through the neighbours' values."""
    changes = {"double_q": double_q, "team_weight": team_weight, "n_step": 1, "learn_from": "all"}
    played = Played(monkeypatch, **SMALL_DHC | changes)
    algorithm, teams = played.system.algorithm, played.batch.teams
    batch = played.batch._replace(weights=np.linspace(0.1, 1, len(teams), dtype=np.float32))
    for parameter in algorithm.target.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    q, target_q = (played.tensors().q_values(net) for net in (algorithm.network, algorithm.target))
    online, target = q.detach().numpy(), target_q.numpy()

    def own_error(t, a):
        following = target[t + 1, a, (online if double_q else target)[t + 1, a].argmax()]
        ended, frame = batch.solved[a] and t + 1 == batch.steps[a], batch.frames[t, a]
        return frame["reward"] + 0.99 * following * (not ended) - online[t, a, frame["action"]]

    slopes, loss = np.zeros_like(online), 0.0
    weights = batch.weights.repeat(teams) / batch.learnt.sum()
    for t, a in np.argwhere(batch.learnt):
        theirs = [own_error(t, b) for b in batch.frames["neighbours"][t, a, 1:] if b >= 0]
        error = own_error(t, a) + team_weight * np.mean(theirs or 0)
        slopes[t, a, batch.frames["action"][t, a]] = -weights[a] * np.clip(error, -1, 1)
        loss += weights[a] * (error**2 / 2 if abs(error) < 1 else abs(error) - 0.5)
    expected = torch.autograd.grad(q, list(algorithm.network.parameters()), torch.tensor(slopes))

    assert algorithm.update(batch, lr=0.0).metrics["loss"].item() == pytest.approx(loss, rel=1e-4)
    for parameter, gradient in zip(algorithm.network.parameters(), expected, strict=True):
        torch.testing.assert_close(parameter.grad, gradient, atol=1e-5, rtol=1e-3)


def test_the_loss_never_leaves_its_device(played):
    """Tensors on the meta device have no values, so any trip to the host would raise."""
    algorithm = QLearning(played.settings, "meta")
    loss, _, errors = algorithm.loss(played.tensors("meta"))
    loss.backward()
    assert errors.shape == (played.batch.learnt.sum(),)
    assert all(parameter.grad.is_meta for parameter in algorithm.network.parameters())


def test_the_target_network_is_copied_at_its_interval(monkeypatch):
    played = Played(monkeypatch, target_update_interval=2)
    algorithm, same = played.system.algorithm, []
    for _ in range(4):
        algorithm.update(played.batch, lr=0.01)
        pairs = zip(algorithm.network.parameters(), algorithm.target.parameters(), strict=True)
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
    settings = make_settings(**SMALL_DHC | {"actor_num": 20, "env_num": 1})
    workers = [make_worker(settings, index) for index in range(20)]
    published = [0.4 ** (1 + 7 * index / 19) for index in range(20)]
    np.testing.assert_allclose([each.epsilons[0] for each in workers], published)
    assert [each._counted[0] for each in workers] == [False] * 12 + [True] * 8
    assert 0 < worker.spread_epsilons(1, 0.4, 7)[0] < 0.1


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_curriculum_hears_from_any_number_of_workers(workers):
    assert make_worker(make_settings(actor_num=workers, env_num=1), workers - 1)._counted.all()


def test_a_worker_never_plays_on_weights_of_its_own():
    with pytest.raises(RuntimeError, match="set_weights"):
        make_worker(make_settings()).play(LEVELS)
