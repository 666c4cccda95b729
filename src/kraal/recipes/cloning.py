"""Behaviour cloning, with which PPO and IMPALA start when they have demonstrations.

The values are fitted too. Otherwise the first advantages would be noise, and undo the cloning.
"""

import logging
import time

import numpy as np
import torch

from kraal.algorithms.descent import Optimiser
from kraal.algorithms.optimisers import make_rule
from kraal.collect.record import Unroll
from kraal.collect.stop import StopOverdue
from kraal.learning.advantages import gae, scale_rewards
from kraal.learning.losses import value_loss
from kraal.models.actor_critic import ActorCritic
from kraal.models.memory import History
from kraal.ops import mode
from kraal.ops.on_torch import upload
from kraal.recipes.policy_gradient import Rewards
from kraal.training import Run

log = logging.getLogger("kraal")

EPOCHS, LEAST_UPDATES, MOST_UPDATES = 25, 200, 10_000
LEAST_WITH_MEMORY = 600  # it is long in finding what to keep
BATCH_STEPS, UNROLL_STEPS = 256, 32  # the second is for a memory
LR, WEIGHT_DECAY = 3e-3, 0.1
LEAST_STD = 0.1  # of continuous actions, which would otherwise stop exploring
NOTICE_S = 15.0


def discounted_returns(rewards: np.ndarray, terminated: bool, gamma: float) -> np.ndarray:  # [T]
    """An episode that was cut off is taken to go on earning what it did in its last half."""
    future = 0.0 if terminated or gamma == 1 else rewards[len(rewards) // 2 :].mean() / (1 - gamma)
    values = np.zeros((len(rewards) + 1, 1), np.float32)
    values[-1] = future
    return gae(rewards[:, None], np.full_like(values[1:], gamma), values, lambda_=1.0)[:, 0]


def _targets(episodes: list[Unroll], rewards: Rewards, scaled: bool) -> np.ndarray:
    for episode in episodes:
        rewards.observe(episode, source=-1)
    targets = []
    for episode in episodes:
        paid = episode.rewards[:, 0]
        paid = scale_rewards(paid, rewards.scaler.variance) if scaled else paid
        targets.append(discounted_returns(paid, not episode.truncated[-1, 0], rewards.gamma))
    return np.concatenate(targets)


def clone(network: ActorCritic, rewards: Rewards, run: Run) -> None:
    """Teach the network the run's demonstrations, and start its statistics with them."""
    episodes, settings = run.demonstrations, run.settings
    assert episodes is not None
    for episode in episodes:
        network.standardise.observe(episode.obs[:, 0])
    names = ("obs", "actions", "rewards", "dones")
    steps = {name: np.concatenate([each.steps[name][:, 0] for each in episodes]) for name in names}
    steps["targets"] = _targets(episodes, rewards, settings.scale_rewards)
    count, rng = len(steps["dones"]), np.random.default_rng(settings.seed)
    least = LEAST_UPDATES if network.memory is None else LEAST_WITH_MEMORY
    updates = int(np.clip(EPOCHS * count / BATCH_STEPS, least, MOST_UPDATES))
    log.info(
        "Cloning %d episodes of %s steps in all, in %d updates.",
        len(episodes),
        f"{count:,}",
        updates,
    )

    parameters, memory = list(network.parameters()), network.memory
    optimiser = Optimiser(parameters, make_rule("soap", parameters, 1e-8, 0.99), 1.0, WEIGHT_DECAY)
    # With a memory, each row goes through the episodes in order, from the start of one.
    starts = rng.choice(np.flatnonzero(np.roll(steps["dones"], 1)), BATCH_STEPS // UNROLL_STEPS)
    state = torch.zeros(len(starts), memory.size if memory else 0, device=run.device)
    notice_at = time.monotonic() + NOTICE_S
    for update in range(updates):
        if run.stop.signal:  # the run has not begun, so there is nothing to save
            raise StopOverdue
        places = rng.integers(count, size=(1, BATCH_STEPS))
        if memory is not None:
            places = (starts + update * UNROLL_STEPS + np.arange(UNROLL_STEPS)[:, None]) % count
        obs, actions, paid, dones, targets = (upload(v[places], run.device) for v in steps.values())
        history = None if memory is None else History(state, actions, paid, dones)
        with mode(network, training=True):
            outputs, values, _, core_state = network(obs.flatten(0, 1), history)
        surprise = -network.action_head.distribution(outputs).log_prob(actions.flatten(0, 1)).mean()
        loss = surprise + settings.vf_loss_coeff * value_loss(values, targets.flatten()).mean()
        optimiser.minimise(loss, LR * (1 - update / updates))
        with torch.no_grad():
            if network.log_std is not None:
                network.log_std.clamp_(min=np.log(LEAST_STD))
            if memory is not None:
                state = memory.next_state(core_state, actions[-1], paid[-1]) * ~dones[-1, :, None]
        if time.monotonic() > notice_at:
            notice_at += NOTICE_S
            log.info("Cloning: update %d of %d.", update, updates)
    run.metrics.set(cloning_loss=surprise.item())
    run.demonstrations = None
