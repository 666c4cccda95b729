"""What the actor hands over, and that the learner reads it as the actor lived it."""

import numpy as np
import pytest

import impala_config
from kraal.collect import unrolls
from tests.impala.support import actor_and_agent, vector_config


def test_no_step_is_dropped_repeated_or_invented():
    actor, _ = actor_and_agent(vector_config("Counter", env_num=3, sample_batch_steps=5))
    batches = [actor.sample() for _ in range(7)]
    for key, of_step in {
        "obs": lambda n: n % 7,
        "rewards": lambda n: n % 7 + 1,
        "dones": lambda n: n % 7 == 6,
        "truncated": lambda n: n % 14 == 6,
    }.items():
        by_env = np.hstack([batch[key].reshape(3, 5) for batch in batches])
        np.testing.assert_array_equal(by_env, np.tile(of_step(np.arange(35)), (3, 1)), key)
    for index, batch in enumerate(batches):
        assert batch["bootstrap_obs"].tolist() == [[5 * (index + 1) % 7]] * 3
        assert batch["final_obs"].tolist() == [[7]] * batch["truncated"].sum()
    assert actor.get_metrics()["episode_steps"] == [7] * 15
    assert actor.get_metrics()["episode_steps"] == []


PONG = impala_config.config | {"env_num": 2, "sample_batch_steps": 5}


@pytest.mark.parametrize(
    "config",
    [
        PONG,
        PONG | {"env_dim": 84, "normalise": False, "pack_frames": True},
        PONG | {"lstm": True},
        vector_config("Counter", env_num=3, sample_batch_steps=5),
        vector_config("Counter", env_num=3, sample_batch_steps=5, lstm=True),
        vector_config("CartPole-v1", env_num=3, lstm=True, lstm_last_action=False),
    ],
    ids=["pong", "pong-84-packed", "pong-lstm", "counter", "counter-lstm", "cartpole-lstm"],
)
def test_frozen_weights_give_equal_actor_and_learner_logits(config, monkeypatch):
    actor, agent = actor_and_agent(config)
    weights = agent.get_weights()
    weights["policy_head.weight"] *= 100
    actor.set_weights(weights), agent.set_weights(weights)
    outputs, forward = [], agent.alg.forward
    monkeypatch.setattr(agent.alg, "forward", lambda *a: outputs.append(forward(*a)) or outputs[-1])

    batches = [unrolls.unpack(actor.sample()) for _ in range(4)]
    passes = []
    for batch in batches:
        outputs.clear()
        agent.learn(batch, learning_rate=0.0, entropy_coeff=0.0)
        passes.append([outputs[0][0].detach().numpy(), outputs[-1][0].numpy()])
        np.testing.assert_allclose(passes[-1][0], batch["behaviour_logits"], atol=1e-4)
        assert batch["behaviour_logits"].std(axis=0).max() > 0

    # The bootstrap row is the next unroll's first, memory and all.
    steps = config["sample_batch_steps"]
    for batch, (_, bootstrap), following in zip(batches, passes, batches[1:], strict=False):
        going_on = ~batch["dones"][steps - 1 :: steps]
        first_logits = following["behaviour_logits"][::steps]
        np.testing.assert_allclose(bootstrap[going_on], first_logits[going_on], atol=1e-4)


def test_memory_is_cleared_at_an_episodes_end():
    actor, _ = actor_and_agent(vector_config("Counter", env_num=2, sample_batch_steps=9, lstm=True))
    logits = actor.sample()["behaviour_logits"]
    np.testing.assert_array_equal(logits[7], logits[0])


def test_the_parl_network_is_the_published_one():
    from atari_model import AtariModel

    model = AtariModel(6, config=impala_config.config | impala_config.presets["parl"])
    shapes = [w.shape for name, w in model.get_weights().items() if name.endswith("weight")]
    assert shapes == [(16, 4, 4, 4), (32, 16, 4, 4), (256, 32 * 11 * 11), (6, 256), (1, 256)]
