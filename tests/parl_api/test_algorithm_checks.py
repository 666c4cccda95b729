"""What the algorithms make of arguments and models that are wrong, or merely unusual."""

import copy

import gymnasium
import numpy as np
import pytest
import torch

import parl
from parl.algorithms import A2C, COMA, CQL, DDPG, DDQN, DQN, MADDPG, PPO, QMIX, SAC, TD3
from tests.parl_api.models import ACT, OBS, TEAM, models
from tests.parl_api.reference import B, close, same_weights
from tests.parl_api.support import library, numpy

RATES = {"gamma": 0.9, "tau": 0.1, "actor_lr": 0.01, "critic_lr": 0.01}
SPACES = [gymnasium.spaces.Discrete(ACT)] * TEAM
TRANSITION = "obs action reward next_obs terminal"
LEARNERS = {
    DQN: ("Mlp", {"gamma": 0.9, "lr": 0.01}),
    DDQN: ("Mlp", {"gamma": 0.9, "lr": 0.01}),
    DDPG: ("Ddpg", RATES),
    TD3: ("Td3", RATES),
    SAC: ("Sac", RATES | {"alpha": 0.2}),
    CQL: ("Sac", RATES),
}


@pytest.mark.parametrize("cls", LEARNERS)
def test_a_missing_or_impossible_rate_is_named(case, cls):
    name, rates = LEARNERS[cls]
    model, _ = case.model(name)
    for rate in rates:
        with pytest.raises(AssertionError, match=f"^{rate} is missing"):
            cls(model, **{key: value for key, value in rates.items() if key != rate})
        for wrong in "1e-3", -0.1, float("nan"), True:
            with pytest.raises(AssertionError, match=f"^{rate} is {wrong!r}"):
                cls(model, **rates | {rate: wrong})
    assert cls(model, **rates | {"gamma": 1}).gamma == 1.0
    assert cls(model, **dict.fromkeys(rates, np.float32(0.5))).gamma == 0.5


def test_a_model_that_lacks_something_is_told_what(case):
    nets = case.ours
    for build, message in [
        (lambda: DQN(nets.Discrete(), 0.9, 0.1), r"DQN calls the model's forward\(\)"),
        (lambda: PPO(nets.Mlp()), r"policy\(\)"),
        (lambda: A2C(nets.Ddpg(), 0.5), r"policy_and_value\(\)"),
        (lambda: A2C(nets.Discrete(), {"vf_loss_coeff": 1}), "learning_rate.* is missing"),
        (lambda: TD3(nets.Ddpg(), **RATES), r"Q1\(\)"),
        (lambda: DDPG(nets.Discrete(), **RATES), r"get_actor_params\(\)"),
        (lambda: QMIX(nets.Recurrent(), nets.Mlp()), "n_agents"),
        (lambda: MADDPG(nets.Member(), TEAM, SPACES, **RATES), "agent_index 2"),
        (lambda: COMA(nets.Ddpg(), ACT, TEAM), "PyTorch only" if case.paddle else "init_hidden"),
        (lambda: DQN(nets.Mlp, 0.9, 0.1), "instance of a parl.Model"),
    ]:
        with pytest.raises(AssertionError, match=message):
            build()


def refuses_each_wrong_shape(alg, given, names):
    before = copy.deepcopy(alg.model)
    for name in names:
        for wrong in given[name][:1], given[name].unsqueeze(0), given[name][0]:
            with pytest.raises(ValueError, match=f"^{name} has shape"):
                alg.learn(**given | {name: wrong})
        with pytest.raises(TypeError, match=f"^{name} is a ndarray"):
            alg.learn(**given | {name: numpy(given[name])})
    same_weights((alg.model, before))


@pytest.mark.parametrize("cls", LEARNERS)
def test_no_part_of_a_transition_broadcasts(case, cls):
    name, rates = LEARNERS[cls]
    given = case.keywords(TRANSITION, case.transitions(discrete=name == "Mlp"))
    refuses_each_wrong_shape(cls(case.model(name)[0], **rates), given, list(given)[1:])


def test_no_statistic_of_a_rollout_broadcasts(case):
    batch = case.floats(B, OBS), case.ints(ACT, B), *case.floats(4, B)
    names = "batch_obs batch_action batch_value batch_return batch_logprob batch_adv"
    given = case.keywords(names, batch)
    refuses_each_wrong_shape(PPO(case.ours.Discrete()), given, list(given)[1:])
    given = case.keywords("obs actions advantages target_values", batch[:4])
    rates = {"lr": 0.1, "entropy_coeff": 0}
    refuses_each_wrong_shape(A2C(case.ours.Discrete(), 1), given | rates, list(given)[1:])

    batch = list(case.floats(TEAM, B, OBS)), list(case.floats(TEAM, B, ACT)), case.floats(B)
    given = case.keywords("obs_n act_n target_q", batch)
    alg = MADDPG(case.ours.Member(), 0, SPACES, **RATES)
    refuses_each_wrong_shape(alg, given, ["target_q"])
    with pytest.raises(ValueError, match="act_n must be a list of 2"):
        alg.learn(**given | {"act_n": given["act_n"][:1]})


def test_a_models_wrong_output_is_named(case):
    batch = case.give(case.transitions())
    with pytest.raises(ValueError, match=r"model.policy\(\) gave a Tensor.*\(mean, log_std\)"):
        SAC(case.ours.Td3(), alpha=0.2, **RATES).sample(batch[0][:2])
    with pytest.raises(ValueError, match=r"model.value\(\) has shape \[7, 2\]"):
        DDPG(case.ours.Ddpg(critic=(OBS + ACT, 2)), **RATES).learn(*batch)
    with pytest.raises(ValueError, match="continuous_action"):
        PPO(case.ours.Continuous()).sample(batch[0])


def test_a_mean_without_an_action_axis_is_not_summed_over_the_batch(case):
    obs, _, *rest = case.give(case.transitions())
    column, model = rest[0], case.ours.Sac()
    model.policy = lambda obs: (obs[:, 0], obs[:, 1].abs())
    model.value = lambda obs, action=None: obs[:, :1] if action is None else (obs[:, :1],) * 2
    for alg, batch in [
        (PPO(model, continuous_action=True), [column] * 5),
        (SAC(model, alpha=0.2, **RATES), [column, *rest]),
        (CQL(model, **RATES), [column, *rest]),
    ]:
        with pytest.raises(ValueError, match=r"The mean from model.policy\(\) has shape \[7\]"):
            alg.learn(obs, *batch)


def test_flat_columns_other_dtypes_and_copies_learn_alike(case):
    alg = DDPG(case.ours.Ddpg(), **RATES)
    other = copy.deepcopy(parl.Agent(alg)).alg
    batch = s, a, r, s2, d = case.transitions()
    unusual = s, a.double(), r[:, 0].double(), s2, d[:, 0].long()
    close(other.learn(*case.give(unusual)), alg.learn(*case.give(batch)))
    same_weights((other.model, alg.model))


def test_an_agent_whose_algorithm_has_no_single_model(case, tmp_path):
    agent = parl.Agent(alg := QMIX(case.ours.Recurrent(), case.ours.Mixer()))
    agent.eval()
    assert not alg.agent_model.training and not alg.qmixer_model.training
    with pytest.raises(AttributeError, match="QMIX has no `model`"):
        agent.save(tmp_path / "mixer")
    agent.save(tmp_path / "mixer", alg.qmixer_model)
    case.target_apart(alg.qmixer_model, alg.qmixer_model)
    agent.restore(tmp_path / "mixer", alg.qmixer_model)
    same_weights((alg.qmixer_model, alg.target_qmixer_model))


def test_which_targets_follow_buffers(case):
    def followed(cls, model, *arguments, **rates):
        model.register_buffer("seen", case.give(torch.zeros(1)))
        model.register_buffer("count", case.give(torch.tensor([0])))
        alg = cls(model, *arguments, **rates)
        model.set_weights(model.get_weights() | {"seen": np.ones(1), "count": np.array([5])})
        model.cached = case.give(torch.zeros(2))
        alg.sync_target()
        return alg.target_model.seen.item(), alg.target_model.count.item()

    blended = pytest.approx((0.1, 5))
    assert followed(DQN, case.ours.Mlp(), 0.9, 0.1) == (1, 5)
    assert followed(MADDPG, case.ours.Member(), 0, SPACES, **RATES) == blended
    assert followed(DDPG, case.ours.Ddpg(), **RATES) == (blended if case.paddle else (0, 0))


def test_a_program_may_replace_the_optimiser_and_freeze_a_layer(case):
    model, lib = case.ours.Discrete(), library(case.framework)
    alg, before = A2C(model, 1.0), model.get_weights()
    if case.paddle:
        model.actor.w1.stop_gradient = True
        alg.optimizer = lib.optimizer.SGD(0.5, [{"params": model.parameters()}])
    else:
        model.actor.w1.requires_grad = False
        alg.optimizer = lib.optim.SGD(model.parameters(), 0.5)
    alg.learn(*case.give((case.floats(B, OBS), case.ints(ACT, B), *100 * case.floats(2, B))), 1, 0)
    moves = {key: array - before[key] for key, array in model.get_weights().items()}
    assert np.sqrt(sum((move**2).sum() for move in moves.values())) == pytest.approx(40, 1e-4)
    assert not moves["actor.w1"].any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pytorch_models_move_to_the_gpu():
    nets = models("torch")
    alg = CQL(nets.Sac(), **RATES, with_lagrange=True)
    obs, column = torch.zeros(B, OBS).cuda(), torch.zeros(B, 1).cuda()
    assert alg.learn(obs, obs[:, :ACT], column, obs, column)[0].is_cuda
    assert not next(A2C(nets.Discrete(), 0.5).model.parameters()).is_cuda
