"""An algorithm of your own: soft Q-learning, with Kraal's actors, checkpoints and callbacks.

It draws actions by their values, where DQN takes the best (Haarnoja et al. 2017).

python examples/soft_q.py
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import nn

import kraal
from kraal.envs import Spaces
from kraal.models import copy_weights, load_weights
from kraal.replay import UniformReplay
from kraal.training import ActorSetup, Recipe, Run, RunSettings, SampleStream


class Settings(RunSettings):
    """Each field becomes an argument of `kraal.train`, beside those that every run has."""

    gamma: float = Field(0.99, ge=0, le=1)
    lr: float = Field(2e-3, gt=0)
    train_batch_size: int = Field(128, ge=1)
    sample_batch_steps: int = Field(8, ge=1)
    updates_per_sample: int = Field(24, ge=1)
    target_update_interval: int = Field(50, ge=1)
    temperature: float = Field(0.1, gt=0)


def q_network(settings: Settings, spaces: Spaces, encoder: None = None) -> nn.Module:
    """It scores each action, so Kraal can evaluate and export it."""
    hidden = [nn.Linear(spaces.obs_shape[0], 64), nn.ReLU(), nn.Linear(64, 64), nn.LayerNorm(64)]
    return nn.Sequential(*hidden, nn.ReLU(), nn.Linear(64, spaces.act_dim))


class Actor:
    """Runs in a process of its own, and is replaced if it fails."""

    def __init__(self, setup: ActorSetup) -> None:
        self.steps = setup.settings.sample_batch_steps
        self.envs = setup.make_envs()
        self.network = q_network(setup.settings, self.envs.spaces)
        self.rng = np.random.default_rng(setup.seed)

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        load_weights(self.network, weights)

    @torch.no_grad()
    def sample(self, temperature: float) -> dict[str, np.ndarray]:
        envs, transitions = self.envs, []
        for _ in range(self.steps):
            obs = envs.obs.copy()
            q = self.network(torch.from_numpy(obs)).numpy()
            actions = (q + temperature * self.rng.gumbel(size=q.shape)).argmax(axis=1)
            step = envs.step(actions)
            next_obs = envs.obs.copy()
            for index, last in step.final_obs.items():  # those rows have been reset
                next_obs[index] = last
            transitions.append((obs, actions, step.rewards, next_obs, step.dones & ~step.truncated))
        columns = map(np.concatenate, zip(*transitions, strict=True))
        return dict(zip(("obs", "actions", "rewards", "next_obs", "ended"), columns, strict=True))

    def get_metrics(self) -> dict[str, Any]:
        return self.envs.scores.take()

    def close(self) -> None:
        self.envs.close()


class Learner:
    """Kraal calls `step` until the run ends, and between steps it records and checkpoints."""

    def __init__(self, run: Run) -> None:
        self.settings, self.metrics = run.settings, run.metrics
        self.stream = SampleStream(run, run.start_pool(Actor))
        self.network = q_network(run.settings, run.spaces)
        self.target = copy.deepcopy(self.network)
        self.optimiser = torch.optim.Adam(self.network.parameters(), run.settings.lr, fused=True)
        self.replay = UniformReplay(100_000)
        self.rng = np.random.default_rng(run.settings.seed)
        self.updates = 0
        self.publish()

    def step(self) -> None:
        if (sample := self.stream.get()) is None:
            return
        self.replay.add(sample.data)
        self.metrics.steps += len(sample.data["actions"])
        with self.metrics.stopwatch("learning"):
            for _ in range(self.settings.updates_per_sample):
                rows = self.replay.sample(self.settings.train_batch_size, self.rng)
                self.update(**{name: torch.from_numpy(array) for name, array in rows.items()})
        self.publish()

    def update(self, obs: Any, actions: Any, rewards: Any, next_obs: Any, ended: Any) -> None:
        with torch.no_grad():
            temperature = self.settings.temperature
            future = temperature * (self.target(next_obs) / temperature).logsumexp(dim=1)
            targets = rewards + self.settings.gamma * ~ended * future
        q = self.network(obs).gather(1, actions[:, None])[:, 0]
        loss = nn.functional.mse_loss(q, targets)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

        self.updates += 1
        if self.updates % self.settings.target_update_interval == 0:
            self.target.load_state_dict(self.network.state_dict())
        self.metrics.add(loss=loss, q_value=q.mean())

    def publish(self) -> None:
        """Offer the actors the weights, and the argument of their next `sample`."""
        self.stream.publish(self.policy_weights(), self.updates, self.settings.temperature)
        self.metrics.set(updates=self.updates)

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        return copy_weights(self.network)

    def get_state(self) -> dict[str, Any]:
        """A checkpoint holds arrays and JSON values. Here Adam's averages start anew."""
        weights, replay = self.policy_weights(), self.replay.get_state()
        return {"weights": weights, "replay": replay, "updates": self.updates}

    def set_state(self, state: Mapping[str, Any]) -> None:
        load_weights(self.network, state["weights"])
        load_weights(self.target, state["weights"])
        self.replay.set_state(state["replay"])
        self.updates = state["updates"]
        self.publish()


SOFT_Q = Recipe(
    name="soft-q",
    schema=Settings,
    make_learner=Learner,
    policy_network=q_network,
    defaults=lambda spaces: {"total_steps": 50_000},
    actions=("discrete",),
    learner_advice="lower updates_per_sample",
)


def stop_when_good(progress: kraal.Progress) -> None:
    if (progress.metrics.get("eval_mean_reward") or 0) > 250:
        progress.stop("the pole stays up")


if __name__ == "__main__":
    result = kraal.train(
        SOFT_Q, "CartPole-v1", eval_interval_steps=1_000, callbacks=[stop_when_good]
    )
    best = kraal.load_policy(result.folder, best=True, recipe=SOFT_Q)
    print("Mean score:", kraal.evaluate(best).mean)
