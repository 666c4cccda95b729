"""Running PPO from tests: as a whole run, or a rollout at a time."""

import shlex
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from kraal import remote
from kraal.envs import EnvOptions, make_envs
from kraal.recipes.ppo import RECIPE
from kraal.store.folder import read_description, read_policy
from kraal.training import Run, train
from kraal.training.metrics import Metrics
from kraal.training.resolve import resolve

COMMON = "--master_address local --device cpu --learner_threads 1 --actor_num 2"


def run(folder, flags):
    return train(RECIPE, [*shlex.split(f"{COMMON} {flags}"), "--run_dir", str(folder)])


def resume(folder, flags=""):
    return train(RECIPE, ["--resume", str(folder), *shlex.split(flags)])


@contextmanager
def learner_for(flags):
    """Yield a learner, and the members of its pool."""
    settings, spaces, device, _, env, encoder, *_ = resolve(
        RECIPE, shlex.split(f"{COMMON} {flags}")
    )
    torch.manual_seed(settings.seed)
    with ExitStack() as cleanup:
        cleanup.callback(remote.disconnect)
        parts = Run(settings, spaces, device, Metrics(), True, 0, cleanup, env=env, encoder=encoder)
        yield RECIPE.make_learner(parts), parts.pool.members


def collect(learner):
    while not learner.collect():
        pass
    return learner.rollout.finish()


def prepare(learner):
    """Return the batch of a whole rollout."""
    now = learner.settings.coefficients(learner.metrics.steps, learner.updates)
    return learner.prepare(collect(learner), now)


def train_to(learner, steps):
    while learner.metrics.steps < steps:
        learner.step()


def saved_network(folder):
    description = read_description(folder)
    settings = RECIPE.schema.stored(description.config)
    network = RECIPE.policy_network(settings, description.spaces, None)
    network.load_state_dict({key: torch.tensor(each) for key, each in read_policy(folder).items()})
    return network.requires_grad_(False)


@torch.no_grad()
def greedy_score(network, env_name, episodes, **options):
    """The mean score of one episode in each of that many environments."""
    envs = make_envs(EnvOptions(env_name, **options), episodes, seed=99)
    playing, total = np.ones(episodes, bool), 0.0
    while playing.any():
        outputs = network.policy(torch.from_numpy(envs.obs))
        step = envs.step(network.action_head.distribution(outputs).mode().numpy())
        total += step.rewards[playing].sum()
        playing &= ~step.dones
    return total / episodes
