import pytest
import torch

from tests.inline import inline_engine
from tests.ppo.support import (
    collect,
    greedy_score,
    learner_for,
    run,
    saved_network,
    train_to,
)


@pytest.fixture(autouse=True)
def inline():
    with inline_engine():
        yield


@pytest.mark.parametrize("name", ["CartPole-v1", "tests.ppo.envs:HugeCartPole-v0"])
@pytest.mark.slow
def test_cartpole_is_learnt_at_any_scale(name):
    flags = "--actor_num 1 --env_num 16 --lr 2e-3 --hidden_size 32 --clip_value false"
    wanted = 400 * (100 if "Huge" in name else 1)
    with learner_for(f"--env_name {name} {flags}") as (learner, _):
        for steps in range(6_000, 60_001, 3_000):  # most seeds need about 10,000
            train_to(learner, steps)
            score = greedy_score(learner.network, name, 2)  # a cheap look first
            if score >= wanted and (score := greedy_score(learner.network, name, 20)) >= wanted:
                break
    assert score >= wanted


def test_a_time_out_is_not_a_terminal(tmp_path):
    flags = "--scale_rewards false --normalise_obs false --clip_value false --gamma 0.9 --lr 0.02"
    flags += " --env_num 1 --sample_batch_steps 8 --epochs 2 --hidden_size 8 --total_steps 960"
    run(tmp_path, f"--env_name tests.probes:TimeOut-v0 {flags}")
    value = saved_network(tmp_path).value(torch.ones(1, 1))
    assert value.item() == pytest.approx(10, abs=0.5)


def test_continuous_actions_reach_targets_within_each_dimensions_bounds(tmp_path):
    flags = "--env_num 16 --sample_batch_steps 4 --epochs 6 --lr 0.02 --hidden_size 8"
    run(tmp_path, f"--env_name tests.ppo.envs:Aim-v0 {flags} --total_steps 2500")
    network = saved_network(tmp_path)
    assert greedy_score(network, "tests.ppo.envs:Aim-v0", 10) > -0.1  # the centre scores -0.55
    assert network.log_std.max() < -0.45  # it starts at -0.35
    network.policy_head.bias += torch.tensor([9, -9])  # far outside, so it acts at the bounds
    assert -1.6 <= greedy_score(network, "tests.ppo.envs:Aim-v0", 10) <= -0.44


@pytest.mark.slow
def test_pictures_are_learnt(tmp_path):
    flags = "--env_dim 10 --hidden_size 16 --env_num 4 --sample_batch_steps 8 --total_steps 768"
    flags += " --vf_loss_coeff 0.5 --lr 2e-3"
    run(tmp_path, f"--env_name tests.probes:Picture-v0 {flags}")
    assert greedy_score(saved_network(tmp_path), "tests.probes:Picture-v0", 10, env_dim=10) == 1


@pytest.mark.slow
@pytest.mark.parametrize("core", ["lstm", "gru", "none"])
def test_a_core_recalls_a_cue_and_a_policy_without_one_cannot(core):
    flags = f"--env_name tests.probes:CueRecall-v0 --core {core} --lstm_last_action false"
    flags += " --actor_num 1 --env_num 32 --sample_batch_steps 10 --train_batch_size 320"
    with learner_for(f"{flags} --epochs 2 --hidden_size 32 --lr 8e-3") as (learner, _):
        train_to(learner, 22_000)
        scores = []
        for _ in range(7):
            unroll = collect(learner)
            scores += unroll.rewards[unroll.dones].tolist()
            learner.step()
    score = sum(scores) / len(scores)
    assert score > 0.95 if core != "none" else score < 0.6
