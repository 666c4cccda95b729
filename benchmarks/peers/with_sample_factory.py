"""`--preset parl`'s work on Sample Factory, for ever. Other flags go to Sample Factory."""

import argparse
import os
import tempfile

import gymnasium
import numpy as np
import torch
import work
from ale_py import roms
from ale_py._ale_py import ALEVectorInterface  # AtariVectorEnv, its wrapper, needs Gymnasium 1
from sample_factory.algo.learning.learner import Learner
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.algo.utils.context import global_model_factory
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.encoder import Encoder
from sample_factory.train import make_runner

CORES = len(os.sched_getaffinity(0))
NEVER_S = 10**6

SAME_WORK = {
    "env": work.GAME,
    "device": "cpu",
    "use_rnn": False,
    "with_vtrace": True,
    "rollout": work.UNROLL,
    "recurrence": work.UNROLL,
    "batch_size": work.BATCH,
    "learning_rate": work.RATE,
    "gamma": work.GAMMA,
    "value_loss_coeff": work.VALUE_WEIGHT,
    "exploration_loss_coeff": work.ENTROPY_WEIGHT,
    "max_grad_norm": work.MAX_GRAD_NORM,
    "normalize_input": False,
    "normalize_returns": False,
    "policy_initialization": "torch_default",  # its orthogonal one fails on channels-last weights
}
FASTEST = {
    "batched_sampling": True,
    "num_workers": CORES,
    "worker_num_splits": 1,
    "num_envs_per_worker": 1,  # each is a batch of --games
    "decorrelate_envs_on_one_worker": False,
    # Timers keep running while a workload is suspended, so they would fire too often.
    "heartbeat_reporting_interval": NEVER_S,
    "experiment_summaries_interval": NEVER_S,
    "save_every_sec": NEVER_S,
    "save_best_every_sec": NEVER_S,
}

# In this release the learner's summaries crash under V-trace. Training does not use them.
Learner._should_save_summaries = lambda self: False


class Games(gymnasium.Env):
    """Sample Factory takes a batch of games as one environment with many agents."""

    is_multiagent = True
    observation_space = gymnasium.spaces.Box(0, 255, (4, work.SIDE, work.SIDE), np.uint8)
    action_space = gymnasium.spaces.Discrete(work.ACTIONS)

    def __init__(self, name, cfg, env_config, render_mode=None):
        self.num_agents = cfg.games
        self.ale = ALEVectorInterface(
            roms.get_rom_path(name),
            cfg.games,
            img_height=work.SIDE,
            img_width=work.SIDE,
            num_threads=cfg.emulator_threads,
            autoreset_mode="SameStep",
        )

    def reset(self, **kwargs):
        obs, _ = self.ale.reset(range(self.num_agents), [-1] * self.num_agents)
        return obs, [{}] * self.num_agents

    def step(self, actions):
        self.ale.send(actions.tolist(), [1.0] * self.num_agents)
        obs, rewards, terminated, truncated, _ = self.ale.recv()
        return obs, rewards.astype(np.float32), terminated, truncated, [{}] * self.num_agents


class Trunk(Encoder):
    def __init__(self, cfg, obs_space):
        super().__init__(cfg)
        self.layers = work.trunk()

    def forward(self, obs):
        return self.layers(work.scaled(obs["obs"]))

    def type_for_input_tensor(self, name):
        return torch.uint8  # `scaled` converts it, after the cheaper change of layout

    def get_out_size(self):
        return work.FEATURES


class Reporter(AlgoObserver):
    def on_training_step(self, runner, updates):
        work.report(runner.cfg.metrics, updates, updates * work.BATCH)


def main():
    register_env(work.GAME, Games)
    global_model_factory().register_encoder_factory(Trunk)
    own = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    own.add_argument("metrics", help="the file to report updates to")
    own.add_argument("--games", type=int, default=20, help="in each batch of games")
    own.add_argument("--emulator_threads", type=int, default=1, help="for each batch of games")
    options, flags = own.parse_known_args()
    settings = SAME_WORK | FASTEST | {"train_dir": tempfile.mkdtemp()}
    flags = [*(f"--{key}={value}" for key, value in settings.items()), *flags]
    parser, _ = parse_sf_args(flags)
    parser.set_defaults(**vars(options))
    _, runner = make_runner(parse_full_cfg(parser, flags))
    runner.register_observer(Reporter())
    return runner.init() or runner.run()


if __name__ == "__main__":
    raise SystemExit(main())
