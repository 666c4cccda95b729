"""What the actor hands over, and that the learner reads it as the actor lived it."""

import numpy as np
import pytest
import torch

from kraal.algorithms.impala_loss import estimate
from kraal.collect.unrolls import to_rows
from kraal.models import NetworkAgent
from kraal.recipes.impala.settings import PRESETS, atari_config
from tests.impala.support import learner_for

PONG = "PongNoFrameskip-v4"
CORES = [None, "lstm", "gru"]


def test_no_step_is_dropped_repeated_or_invented():
    actor = learner_for("Counter", env_num=3, sample_batch_steps=5).actor
    unrolls = [actor.sample() for _ in range(7)]
    for key, of_step in {
        "obs": lambda n: n % 7,
        "rewards": lambda n: n % 7 + 1,
        "dones": lambda n: n % 7 == 6,
        "truncated": lambda n: n % 14 == 6,
    }.items():
        by_env = np.vstack([getattr(unroll, key).reshape(5, 3) for unroll in unrolls]).T
        np.testing.assert_array_equal(by_env, np.tile(of_step(np.arange(35)), (3, 1)), key)
    for index, unroll in enumerate(unrolls):
        assert unroll.bootstrap_obs.tolist() == [[5 * (index + 1) % 7]] * 3
        assert unroll.time_outs()[1].tolist() == [[7]] * unroll.truncated.sum()
    assert actor.get_metrics()["episode_steps"] == [7] * 15
    assert actor.get_metrics()["episode_steps"] == []


@pytest.mark.parametrize("core", [None, "lstm"])
def test_the_applications_actor_returns_the_librarys_unrolls(core):
    from actor import Actor

    learner = learner_for("CartPole-v1", 3, 5, core=core, max_episode_steps=4)
    setup = learner.setup
    own = {"actor_seed": setup.seed, "encoder": None, "pack_frames": False}
    actor = Actor._original(setup.settings.model_dump() | vars(setup.env) | own)
    actor.set_weights(learner.policy_weights())
    for _ in range(3):
        sample, expected = actor.sample(), to_rows(learner.actor.sample())
        logits = sample.pop("behaviour_logits"), expected.pop("behaviour_logits")
        np.testing.assert_allclose(*logits, atol=1e-6)  # the library's actor may act in NumPy
        np.testing.assert_equal({key: each for key, each in sample.items() if each.size}, expected)


def with_large_heads(learner):
    """At their first sizes, outputs would be within any tolerance of one another."""
    weights = learner.policy_weights()
    weights["policy_head.weight"] *= 100
    weights["value_head.weight"] *= 10
    learner.set_weights(weights)
    return learner


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        (PONG, {}),
        (PONG, {"env_dim": 84, "normalise_obs": False, "pack_frames": True}),
        (PONG, {"core": "lstm", "pack_frames": True}),
        *[("Counter", {"core": core}) for core in CORES],
        *[("CounterContinuous", {"core": core}) for core in CORES],
        ("Counter", {"core": "gru", "scale_rewards": True}),
        ("CartPole-v1", {"core": "lstm", "lstm_last_action": False, "max_episode_steps": 6}),
    ],
    ids=str,
)
def test_frozen_weights_give_equal_actor_and_learner_outputs(env, changes):
    learner = learner_for(env, env_num=2, sample_batch_steps=5, **changes)
    learner.network.standardise.observe(np.concatenate(learner.stream.get().data.obs))
    with_large_heads(learner)
    spreads = []
    for _ in range(4):
        batch = learner.batch_of(learner.next_unroll())
        acted = batch.behaviour_logits.flatten(0, 1)
        torch.testing.assert_close(
            estimate(learner.network, batch).outputs, acted, atol=1e-4, rtol=0
        )
        spreads.append(acted.std(dim=0).max())
    assert max(spreads) > 1e-3


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("env", ["CartPole-v1", "Picture"])  # with a trunk for values, and without
def test_all_values_equal_those_from_stepping_the_memory(env, core, monkeypatch):
    monkeypatch.setattr("tests.probes.Picture.outcome", lambda self, a: (0.5, False, False))
    small = {"hidden_size": 8, "env_dim": 8, "max_episode_steps": 3}
    learner = with_large_heads(learner_for(env, 2, 7, core=core, **small))
    agent, rng = NetworkAgent(learner.network, with_values=True), np.random.default_rng(0)

    def step(obs, state):
        _, extras, state = agent.act(obs, state, rng)
        return extras["values"], state

    state = agent.initial_state(2)
    for _ in range(3):  # in the last, an episode times out at the unroll's end
        unroll = learner.next_unroll()
        values, after = np.zeros((2, 7, 2), np.float32)
        for t, next_obs in enumerate(unroll.next_obs()):
            values[t], state = step(unroll.obs[t], state)
            outcome = unroll.actions[t], unroll.rewards[t]
            after[t], _ = step(next_obs, agent.observe(state, *outcome, np.zeros(2, bool)))
            state = agent.observe(state, *outcome, unroll.dones[t])

        batch, going_on = learner.batch_of(unroll), ~unroll.dones[-1]
        found = estimate(learner.network, batch)
        assert len(batch.final_places) >= 4
        np.testing.assert_allclose(found.values.detach(), values, atol=1e-5)
        np.testing.assert_allclose(found.final_values, after.ravel()[batch.final_places], atol=1e-5)
        np.testing.assert_allclose(found.bootstrap_values[going_on], after[-1, going_on], atol=1e-5)


@pytest.mark.parametrize("core", ["lstm", "gru"])
def test_memory_is_cleared_at_an_episodes_end(core):
    actor = learner_for("Counter", env_num=2, sample_batch_steps=9, core=core).actor
    logits = actor.sample().extras["behaviour_logits"]
    np.testing.assert_array_equal(logits[7], logits[0])


@pytest.mark.parametrize("steps", [1, 4])
def test_unrolls_that_wait_for_a_batch_survive_a_checkpoint(steps):
    first, second = (learner_for("Counter", 3, steps, train_batch_size=2 * steps) for _ in range(2))
    first.take_sample()
    second.batcher.set_state(first.batcher.get_state())
    np.testing.assert_equal(vars(second.batcher.take(0)), vars(first.batcher.take(0)))


def test_the_parl_network_is_the_published_one():
    from atari_model import AtariModel

    model = AtariModel(6, config=atari_config() | PRESETS["parl"])
    shapes = [w.shape for name, w in model.get_weights().items() if name.endswith("weight")]
    assert shapes == [(16, 4, 4, 4), (32, 16, 4, 4), (256, 32 * 11 * 11), (6, 256), (1, 256)]
