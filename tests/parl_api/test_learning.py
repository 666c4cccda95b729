"""Small tasks with known answers, which a wrong sign, target or gradient does not reach."""

import gymnasium
import numpy as np
import pytest

from parl.algorithms import DQN, MADDPG, PPO, SAC
from tests.parl_api.models import ACT, OBS, TEAM, models
from tests.parl_api.support import FRAMEWORKS, library, numpy, tensor

STATES = np.eye(OBS, dtype=np.float32)


class Task:
    def __init__(self, framework):
        lib = library(framework)
        lib.seed(0) if framework == "paddle" else lib.manual_seed(0)
        self.framework, self.nets = framework, models(framework, width=32)
        self.rng = np.random.default_rng(0)

    def tensors(self, *arrays):
        return [tensor(self.framework, np.float32(array)) for array in arrays]


@pytest.fixture(params=FRAMEWORKS)
def task(request):
    return Task(request.param)


def test_dqn_finds_the_values_of_a_corridor(task):
    """Action 0 steps on, and earns 1 at the far end. Action 1 quits for 0.3, and 2 waits."""
    alg = DQN(task.nets.Mlp(), gamma=0.8, lr=0.01)
    s, a = np.divmod(np.arange(OBS * ACT), ACT)
    for update in range(300):
        won, quit = (a == 0) & (s == OBS - 1), a == 1
        s2 = (s + (a == 0)) % OBS
        alg.learn(*task.tensors(STATES[s], a, won + 0.3 * quit, STATES[s2], won | quit))
        if update % 25 == 0:
            alg.sync_target()
    best = 0.8 ** np.arange(OBS)[::-1]
    expected = np.stack([best, np.full(OBS, 0.3), 0.8 * best], 1)
    np.testing.assert_allclose(numpy(alg.predict(*task.tensors(STATES))), expected, atol=0.03)


def test_ppo_learns_each_states_best_action_and_its_value(task):
    alg = PPO(task.nets.Discrete(), clip_param=0.2, entropy_coef=0.0, initial_lr=0.01)
    best = np.arange(OBS) % ACT
    for _ in range(25):
        s = task.rng.integers(OBS, size=128)
        value, action, log_prob, _ = (
            numpy(x).ravel() for x in alg.sample(*task.tensors(STATES[s]))
        )
        reward = (action == best[s]) * (1.0 + s)
        for _ in range(4):
            alg.learn(*task.tensors(STATES[s], action, value, reward, log_prob, reward - value))
    (states,) = task.tensors(STATES)
    assert (numpy(alg.predict(states)).ravel() == best).all()
    np.testing.assert_allclose(numpy(alg.value(states))[:, 0], 1 + np.arange(OBS), atol=0.3)


def test_sac_learns_an_action_that_pays_only_a_step_later(task):
    """State 0 leads on to state 1 or 2, and a high action favours 1, which pays."""
    alg = SAC(task.nets.Sac(), gamma=0.8, tau=0.1, alpha=0.01, actor_lr=0.01, critic_lr=0.02)
    for _ in range(250):
        s, a = task.rng.integers(3, size=128), task.rng.uniform(-1, 1, (128, ACT))
        s2 = np.where(task.rng.uniform(-1, 1, 128) < a[:, 0], 1, 2)
        alg.learn(*task.tensors(STATES[s], a, s == 1, STATES[s2], s > 0))
    (states,) = task.tensors(STATES[:3])
    actions = alg.predict(states)
    assert numpy(actions)[0, 0] > 0.7
    for q in alg.model.value(states, actions):
        np.testing.assert_allclose(numpy(q)[:, 0], [0.8, 1, 0], atol=0.2)


def test_maddpg_members_learn_their_own_parts_from_one_reward(task):
    """Each sees a number. The team is paid if the first plays its own, and the second the next."""
    spaces = [gymnasium.spaces.Discrete(ACT)] * TEAM
    rates = {"gamma": 0.0, "tau": 0.1, "actor_lr": 0.003, "critic_lr": 0.02}
    team = [MADDPG(task.nets.Member(), index, spaces, **rates) for index in range(TEAM)]
    for _ in range(200):
        s, a = task.rng.integers(ACT, size=(2, TEAM, 128))
        reward = 1.0 * (a[0] == s[0]) + (a[1] == (s[1] + 1) % ACT)
        batch = task.tensors(*STATES[s]), task.tensors(*np.eye(ACT)[a]), *task.tensors(reward)
        for alg in team:
            alg.learn(*batch)
    for index, alg in enumerate(team):
        probs = numpy(alg.predict(*task.tensors(STATES[:ACT])))
        assert (probs[range(ACT), (np.arange(ACT) + index) % ACT] > 0.8).all(), probs
