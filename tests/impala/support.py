"""Running IMPALA from tests: as a whole run, or with one actor and the learner in turn."""

from contextlib import ExitStack

import torch

from kraal import training
from kraal.collect.ordering import Sample
from kraal.collect.setup import ActorSetup
from kraal.recipes.impala import RECIPE
from kraal.recipes.impala.actor import Actor
from kraal.recipes.impala.learner import ImpalaLearner
from kraal.training.metrics import Metrics
from kraal.training.resolve import resolve_arguments
from tests.training.support import flags

# One update for each sample, on rewards and observations as they are.
PLAIN = {"master_address": "local", "device": "cpu", "cores": None, "actor_num": 1, "epochs": 1}
PLAIN |= {"learning_starts": 0, "replay_size": 0, "scale_rewards": False, "fit_gamma": False}
PLAIN |= {"normalise_steps": 0, "entropy_bonus": 0.01}


class InTurn:
    """A stream whose one actor plays when the learner asks for a sample."""

    def __init__(self, actor, prepare):
        self._actor, self._prepare = actor, prepare

    def publish(self, weights, version):
        self._actor.set_weights(weights)
        self._version = version

    def get(self):
        return Sample(self._prepare(self._actor.sample()), 0, self._version, {}, None)


class Learner(ImpalaLearner):
    """The library's learner and actor, with no process or thread between them."""

    def _start_actors(self, run, batcher):
        self.setup = ActorSetup(run.settings, run.env, run.encoder, 0, [run.settings.seed, 1])
        self.actor = Actor(self.setup, batcher.pack_frames)
        torch.manual_seed(run.settings.seed)
        return InTurn(self.actor, batcher.prepare)

    def next_unroll(self):
        self.take_sample()
        return self.batcher.take(self.updates)

    def batch_of(self, unroll):
        return self._as_batch(unroll, self.settings.coefficients(self.metrics.steps, self.updates))

    def set_weights(self, weights):
        self.start_from(weights, None)


def learner_for(env, env_num=4, sample_batch_steps=8, **changes):
    """`env` is a Gymnasium id, or the name of a class in `tests.probes`."""
    name = env if "-v" in env else f"tests.probes:{env}-v0"
    sizes = {"env_num": env_num, "sample_batch_steps": sample_batch_steps}
    sizes["train_batch_size"] = env_num * sample_batch_steps
    found = resolve_arguments(RECIPE, PLAIN | sizes | {"env_name": name} | changes)
    parts = found.settings, found.spaces, found.device, Metrics(), True, 0, ExitStack()
    return Learner(training.Run(*parts, env=found.env, encoder=found.encoder))


def train_in_turn(env, updates, lr, env_num, sample_batch_steps, **changes):
    """Return the network, and its mean score over the last tenth of the updates."""
    steps = updates * env_num * sample_batch_steps
    learner = learner_for(env, env_num, sample_batch_steps, lr=lr, lr_decay_steps=steps, **changes)
    for update in range(updates):
        if update == updates * 9 // 10:
            learner.actor.get_metrics()
        learner.step()
    scores = learner.actor.get_metrics()["episode_rewards"]
    return learner.network, sum(scores) / len(scores)


def train_here(**settings):
    """Run the application, as `python train.py` does."""
    import train

    return training.train(train.RECIPE, flags(**settings))
