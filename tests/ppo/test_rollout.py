"""What a rollout holds, and what the update makes of it."""

import numpy as np
import pytest
import torch

from kraal.models import NetworkAgent
from tests.inline import inline_engine
from tests.ppo.support import collect, learner_for, prepare, train_to

RAW = "--normalise_obs false --scale_rewards false"
COUNTER = f"--env_name tests.probes:Counter-v0 --env_num 2 --sample_batch_steps 5 {RAW}"


@pytest.fixture(autouse=True)
def inline():
    with inline_engine():
        yield


def counts(rollout):
    return rollout.obs.reshape(rollout.active.shape).copy()


def value_of(learner, count):
    return learner.network.value(torch.tensor([[float(count)]])).item()


def test_no_observation_is_skipped_or_acted_on_twice_across_rollouts():
    seen = []
    with learner_for(COUNTER) as (learner, _):
        for _ in range(4):
            rollout = collect(learner)
            seen.append(counts(rollout))
            assert (rollout.rewards == seen[-1] + 1).all()
            assert (rollout.dones == (seen[-1] == 6)).all()
            learner.step()
    assert (np.arange(20) % 7 == np.concatenate(seen).T).all()


def test_the_first_action_is_chosen_from_the_reset_observation():
    with learner_for(f"--env_name tests.probes:TimeOut-v0 --env_num 2 {RAW}") as (learner, _):
        assert (counts(collect(learner))[0] == 1).all()


def test_targets_bootstrap_at_the_rollouts_end_and_at_time_outs_but_not_at_terminals():
    flags = f"{COUNTER} --sample_batch_steps 16 --gamma 0.5 --gae_lambda 0"
    with learner_for(flags) as (learner, _):
        learner.network.value_trunk[0].bias.data.fill_(0.3)  # so that no value is zero
        batch = prepare(learner)
        expected = [t % 7 + 1 + 0.5 * value_of(learner, t % 7 + 1) for t in range(16)]
    expected[13] = 7  # the second episode terminates, and the first timed out
    np.testing.assert_allclose(batch.targets.reshape(16, 4).T, [expected] * 4, rtol=1e-5)
    assert (batch.advantages.numpy().mean(), batch.advantages.numpy().std()) == pytest.approx(
        (0, 1), abs=1e-5
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--env_name CartPole-v1",
        "--env_name tests.ppo.envs:Wide-v0",
        "--env_name tests.ppo.envs:Wide-v0 --lstm --lstm_last_reward",
        "--env_name tests.probes:Counter-v0 --lstm",
        "--env_name tests.probes:Counter-v0 --core gru --lstm_last_reward",
        "--env_name tests.probes:Picture-v0 --env_dim 8 --core gru",
        "--env_name tests.probes:Picture-v0 --env_dim 8",
        "--env_name tests.probes:Picture-v0 --preset nature --hidden_size 8",
    ],
)
def test_the_ratio_is_one_on_the_first_minibatch_and_each_epoch_deals_every_step_anew(flags):
    flags += " --env_num 3 --sample_batch_steps 5 --train_batch_size 8 --epochs 2"
    with learner_for(flags) as (learner, _):
        train_to(learner, 30)
        update, calls = learner.algorithm.update, []

        def spy(batch, rate):
            figures = update(batch, rate)
            calls.append((batch.advantages.flatten().tolist(), figures["kl"].item()))
            return figures

        learner.algorithm.update = spy
        train_to(learner, 60)
    advantages, kls = zip(*calls, strict=True)
    assert abs(kls[0]) < 1e-9 < kls[-1]
    first, second = np.concatenate(advantages).reshape(2, 30).tolist()
    assert sorted(first) == sorted(second) and first != second


@pytest.mark.parametrize("core", ["lstm", "gru"])
def test_targets_with_a_memory_equal_those_from_stepping_it(core):
    flags = f"{RAW} --core {core} --lstm_last_reward --env_num 2 --sample_batch_steps 7"
    with learner_for(f"{flags} --max_episode_steps 3 --gamma 0.5 --gae_lambda 0") as (learner, _):
        agent, rng = NetworkAgent(learner.network, with_values=True), np.random.default_rng(0)
        state = agent.initial_state(4)
        for _ in range(3):
            unroll, batch = collect(learner), prepare(learner)
            for t, next_obs in enumerate(unroll.next_obs()):
                _, now, state = agent.act(unroll.obs[t], state, rng)
                outcome = unroll.actions[t], unroll.rewards[t]
                _, after, _ = agent.act(
                    next_obs, agent.observe(state, *outcome, np.zeros(4, bool)), rng
                )
                state = agent.observe(state, *outcome, unroll.dones[t])
                np.testing.assert_allclose(batch.values[t], now["values"], atol=1e-5)
                np.testing.assert_allclose(batch.targets[t], 1 + 0.5 * after["values"], atol=1e-5)
            learner.rollout.begin(learner.rollout.state)


def test_both_normalisers_follow_the_data():
    flags = "--env_name tests.probes:Counter-v0 --env_num 2 --sample_batch_steps 7 --gamma 0.5"
    with learner_for(flags) as (learner, _):
        train_to(learner, 56)
        weights, state = learner.policy_weights(), learner.get_state()
        assert learner.network.standardise(torch.tensor([6.0])).item() == pytest.approx((6 - 3) / 2)
    assert (weights["standardise.mean"], weights["standardise.variance"]) == pytest.approx((3, 4))
    returns = [sum(0.5 ** (t - k) * k for k in range(1, t + 1)) for t in range(1, 8)]
    assert state["reward_scaler"]["moments"][1] == pytest.approx(np.var(returns))


def test_the_scale_of_observations_and_rewards_does_not_reach_the_update():
    seen = []
    for name in ("CartPole-v1", "tests.ppo.envs:HugeCartPole-v0"):
        with learner_for(f"--env_name {name} --env_num 4") as (learner, _):
            network = learner.network
            network.policy_head.weight.data.zero_()  # so that both play the same episodes
            learner._note_start()
            network.standardise.observe(np.concatenate(collect(learner).obs))
            learner.rollout.begin(learner.rollout.state)
            inputs = network.standardise(torch.tensor(collect(learner).obs))
            seen.append((inputs, prepare(learner).targets))
    for plain, huge in zip(*seen, strict=True):
        np.testing.assert_allclose(plain, huge, atol=1e-2)


def test_frame_skip_reward_clipping_and_life_loss_are_settings():
    flags = f"--env_name tests.probes:Lives-v0 --env_num 1 --sample_batch_steps 11 {RAW}"
    flags += " --frame_skip 4 --life_loss_ends --clip_rewards"
    with learner_for(flags) as (learner, _):
        rollout = collect(learner)
        assert counts(rollout)[:, 0].tolist() == [0, 4, 6, 10, 12, 16, 18, 22, 24, 28, 0]
        assert rollout.dones[:, 0].tolist() == [False, True] * 5 + [False]
        assert (rollout.rewards == 1).all()
        learner.step()
        assert (learner.metrics.score, learner.metrics.episodes) == (90, 2)


def test_workers_choose_the_actions_that_the_learner_would_however_slow_they_are(monkeypatch):
    def rollout():
        with learner_for("--env_name tests.api.tasks:Masked --env_num 2") as (learner, _):
            return collect(learner)

    monkeypatch.setattr("kraal.collect.env_worker.PLAY_S", 0)
    by_workers = rollout()
    monkeypatch.setattr("kraal.recipes.ppo.learner.is_dense", lambda *_: False)
    by_learner = rollout()
    np.testing.assert_equal(by_workers.steps, by_learner.steps)


def test_a_worker_that_is_lost_while_it_plays_sits_that_rollout_out(monkeypatch):
    monkeypatch.setattr("kraal.collect.env_worker.PLAY_S", 0)
    with learner_for(COUNTER) as (learner, members):
        assert learner.envs.assemble()
        learner.rollout.extend()
        members[1]._actor.kill()
        assert collect(learner).active.tolist() == [[True, True, False, False]] * 5
        learner.step()
        assert counts(collect(learner))[0].tolist() == [5, 5, 0, 0]


def test_a_lost_workers_steps_count_up_to_the_loss_and_bootstrap_there(monkeypatch):
    monkeypatch.setattr("kraal.recipes.ppo.learner.is_dense", lambda *_: False)
    with learner_for(f"{COUNTER} --gamma 0.5 --gae_lambda 1") as (learner, members):
        assert learner.envs.assemble()
        for _ in range(2):
            learner.rollout.extend()
        members[1]._actor.kill()
        batch = prepare(learner)
        assert batch.obs.flatten().tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4]
        assert batch.targets[0, 3].item() == pytest.approx(
            1 + 0.5 * 2 + 0.25 * value_of(learner, 2)
        )
        learner.step()
        assert learner.metrics.steps == 14
        assert counts(collect(learner))[0].tolist() == [5, 5, 0, 0]
        assert collect(learner).active.all()


def test_a_worker_without_a_slot_is_not_waited_for_unless_the_run_is_deterministic():
    for flags, steps in (("", 10), ("--deterministic", 0)):
        with learner_for(f"{COUNTER} {flags}") as (learner, members):
            members[0]._actor.ready = members[0]._actor.placed = lambda *_: False
            learner.step()
            while learner.rollout.begun:
                learner.step()
            assert learner.metrics.steps == steps
            del members[0]._actor.ready
            train_to(learner, steps + 1)
            assert learner.metrics.steps == steps + 20
