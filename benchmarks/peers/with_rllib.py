"""`--preset parl`'s work on RLlib's IMPALA, for ever."""

import argparse
import os
import socket

import ray
import torch
import work
from ale_py.vector_env import AtariVectorEnv
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.impala.torch.impala_torch_learner import IMPALATorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.tune import register_env
from torch import nn

CORES = len(os.sched_getaffinity(0))


def make_games(config):
    size = {"img_height": work.SIDE, "img_width": work.SIDE}
    return AtariVectorEnv(work.GAME, config["num_envs"], num_threads=config["threads"], **size)


class Network(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.trunk = work.trunk()
        self.policy_head = nn.Linear(work.FEATURES, work.ACTIONS)
        self.value_head = nn.Linear(work.FEATURES, 1)

    def features(self, batch):
        return self.trunk(work.scaled(batch[Columns.OBS]))

    def _forward(self, batch, **kwargs):
        return {Columns.ACTION_DIST_INPUTS: self.policy_head(self.features(batch))}

    def _forward_train(self, batch, **kwargs):
        features = self.features(batch)
        logits = self.policy_head(features)
        return {Columns.ACTION_DIST_INPUTS: logits, Columns.EMBEDDINGS: features}

    def compute_values(self, batch, embeddings=None):
        return self.value_head(self.features(batch) if embeddings is None else embeddings)[:, 0]


class ReportingLearner(IMPALATorchLearner):
    """Counts the steps that reach the loss. RLlib's own counter comes late and includes padding."""

    updates = steps = 0

    def compute_loss_for_module(self, *, config, batch, **kwargs):
        self.updates += 1
        self.steps += int(batch[Columns.LOSS_MASK].sum())
        work.report(config.learner_config_dict["metrics"], self.updates, self.steps)
        return super().compute_loss_for_module(config=config, batch=batch, **kwargs)


def configure(options):
    return (
        IMPALAConfig()
        .environment(
            work.GAME, env_config={"threads": options.emulator_threads}, disable_env_checking=True
        )
        .env_runners(
            num_env_runners=options.runners,
            num_envs_per_env_runner=options.games,
            gym_env_vectorize_mode="vector_entry_point",
            rollout_fragment_length=work.UNROLL,
            max_requests_in_flight_per_env_runner=options.in_flight,
        )
        .learners(
            num_learners=options.learners,
            learner_class=ReportingLearner,
            learner_config_dict={"metrics": options.metrics},
        )
        .rl_module(rl_module_spec=RLModuleSpec(module_class=Network))
        .training(
            train_batch_size_per_learner=work.BATCH,
            lr=work.RATE,
            gamma=work.GAMMA,
            vf_loss_coeff=work.VALUE_WEIGHT,
            entropy_coeff=work.ENTROPY_WEIGHT,
            grad_clip=work.MAX_GRAD_NORM,
            timeout_s_sampler_manager=options.wait_s,
        )
        .reporting(min_time_s_per_iteration=60)  # the clock runs on while it is suspended
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metrics", help="the file to report updates to")
    parser.add_argument("--runners", type=int, default=CORES, help="0 samples in the driver")
    parser.add_argument("--learners", type=int, default=0, help="0 learns in the driver")
    parser.add_argument("--games", type=int, default=20, help="in each runner")
    parser.add_argument("--in_flight", type=int, default=2, help="requests for each runner")
    parser.add_argument("--wait_s", type=float, default=0.05, help="RLlib's default of 0 spins")
    parser.add_argument("--emulator_threads", type=int, default=1, help="in each runner")
    parser.add_argument("--threads", type=int, default=1, help="PyTorch's, in the driver")
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("Ray would probe cloud metadata addresses. Run this through `make bench`.")

    torch.set_num_threads(options.threads)
    ray.init(
        "local",
        num_cpus=options.runners + options.learners + 1,
        include_dashboard=False,
        _system_config={  # the savings that our own nodes make
            "worker_niceness": 0,
            "enable_metrics_collection": False,
            "task_events_report_interval_ms": 0,
        },
    )
    register_env(work.GAME, make_games)
    algorithm = configure(options).build_algo()
    while True:
        algorithm.train()


if __name__ == "__main__":
    main()
