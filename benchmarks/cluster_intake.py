"""How many steps a second one learner process can take in from its actors.

    python benchmarks/cluster_intake.py [--actors 2 8 32] [--envs 8 32] [--seconds S]

The environment is synthetic: each actor returns one recorded Pong sample again and again, packed
from a cluster's second node, or as it is on the local engine. The learner unpacks samples in its
stream's threads, as learner.py does, and publishes weights. It makes no updates; their cost is
timed apart. Actors and nodes compete with it for this machine's cores, so the rate for each second
of the learner's own CPU time is the better guide to a learner that has a machine.
"""

import argparse
import contextlib
import io
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

from kraal import training
from kraal._allocator import keep_freed_memory
from kraal.collect import unrolls

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.cluster.support import loopback_cluster

PUBLICATIONS_A_SECOND = 10


class Replayer:
    def __init__(self, config, sample):
        self.recorded = sample

    def sample(self):
        return self.recorded

    def set_weights(self, weights):
        self.weights = weights

    def get_metrics(self):
        return {}


class Intake:
    def __init__(self, run, sample, weights, seconds, rates):
        self.run, self.weights, self.seconds, self.rates = run, weights, seconds, rates
        pool = run.start_actors(Replayer, sample)
        self.stream = training.SampleStream(run, pool, queue_size=8, prepare=unrolls.unpack)
        self.stream.publish(weights, 0)
        self.version = 0

    def step(self):
        while self.run.pool.alive < self.run.settings.actor_num:
            if self.stream.get():
                time.sleep(0.1)  # leave the cores to the actors that are still starting
        start, cpu, steps = time.perf_counter(), time.process_time(), 0
        while (elapsed := time.perf_counter() - start) < self.seconds:
            if sample := self.stream.get():
                steps += len(sample.data["obs"])
            if (version := int(elapsed * PUBLICATIONS_A_SECOND)) != self.version:
                self.version = version
                self.stream.publish(self.weights, version)
        self.rates += [steps / elapsed, steps / (time.process_time() - cpu)]
        self.run.metrics.steps += steps
        self.run.finished = "the time is up"

    def policy_weights(self):
        return self.weights

    def get_state(self):
        return {}


def record(envs):
    """A real sample, real weights, and the steps a second that one thread's updates can use."""
    import torch

    import impala_config
    from tests.impala.support import actor_and_agent

    torch.set_num_threads(1)
    config = impala_config.config | {"pack_frames": True, "actor_seed": 0, "env_num": envs}
    actor, agent = actor_and_agent(config)
    for _ in range(5):
        sample = actor.sample()
    batch, times = unrolls.unpack(sample), []
    for _ in range(5):
        start = time.process_time()
        agent.learn(batch, 1e-4, -0.01)
        times.append(time.process_time() - start)
    weights = dict(agent.get_weights())
    return sample, weights, len(batch["obs"]) / sorted(times)[len(times) // 2]


def intake(address, actors, *arguments):
    rates = []
    recipe = training.Recipe(
        name="intake",
        schema=training.RunSettings,
        make_learner=lambda run: Intake(run, *arguments, rates),
        defaults=lambda spaces: {"actor_num": actors, "master_address": address},
        actions=("discrete",),
        learner_advice="",
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        training.train(recipe, [f"--run_dir={folder}/run"])
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--actors", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--envs", type=int, nargs="+", default=[8, 32], help="in each actor")
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    keep_freed_memory()  # as the training commands do
    with loopback_cluster(cpus=0) as cluster:
        cluster.xparl("connect", "--address", cluster.address, "--cpu_num", max(args.actors))
        os.environ.update(cluster.variables)
        for envs in args.envs:
            packed, weights, rate = record(envs)
            print(f"{len(packed['actions'])} steps a sample; updates use {rate:,.0f} steps/s")
            engines = {
                "cluster": (cluster.address, packed),
                "local": ("local", unrolls.unpack(packed)),
            }
            for (name, (address, sample)), actors in itertools.product(
                engines.items(), args.actors
            ):
                wall, cpu = intake(address, actors, sample, weights, args.seconds)
                print(f"{name:7} {actors:3} actors: {wall:9,.0f} steps/s, {cpu:9,.0f} a CPU second")


if __name__ == "__main__":
    main()
