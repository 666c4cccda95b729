"""Compare an update of parl.algorithms' DQN and SAC with a plain loop in the same framework.

The two take short turns on one CPU thread, and the figure is the median ratio of their CPU times.
"""

import argparse
import copy
import importlib
import math
import os
import time
from functools import partial

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np

from parl.algorithms import DQN, SAC

OBS, ACT, GAMMA, TAU, ALPHA, RATE = 17, 6, 0.99, 0.005, 0.2, 3e-4
SIZES = {"small": (64, 32), "usual": (256, 256)}  # width and batch; overheads show on the small


def networks(lib, width):
    nn, Model = lib.nn, importlib.import_module(f"parl.core.{lib.__name__}").Model

    class Mlp(Model):
        def __init__(self, inputs, outputs):
            super().__init__()
            hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
            self.layers = nn.Sequential(*hidden, nn.Linear(width, outputs))

        def forward(self, inputs):
            return self.layers(inputs)

    class ActorCritic(Model):
        def __init__(self):
            super().__init__()
            self.actor, self.q1, self.q2 = Mlp(OBS, 2 * ACT), Mlp(OBS + ACT, 1), Mlp(OBS + ACT, 1)

        def policy(self, obs):
            mean, log_std = self.actor(obs).chunk(2, 1)
            return mean, log_std.clip(-20, 2)

        def value(self, obs, action):
            both = lib.concat([obs, action], 1)
            return self.q1(both), self.q2(both)

        def get_actor_params(self):
            return self.actor.parameters()

        def get_critic_params(self):
            return [*self.q1.parameters(), *self.q2.parameters()]

    return Mlp(OBS, ACT), ActorCritic()


def stepper(lib, parameters):
    """Return a function that takes one step of Adam on a loss."""
    if lib.__name__ == "torch":
        adam = lib.optim.Adam(parameters, RATE)
        clear = adam.zero_grad
    else:
        adam = lib.optimizer.Adam(RATE, parameters=parameters)
        clear = adam.clear_grad

    def step(loss):
        clear()
        loss.backward()
        adam.step()

    return step


def plain_dqn(lib, model):
    target, step, mse = (
        copy.deepcopy(model),
        stepper(lib, model.parameters()),
        lib.nn.functional.mse_loss,
    )
    on_torch = lib.__name__ == "torch"

    def learn(obs, action, reward, next_obs, terminal):
        q = model(obs).gather(1, action) if on_torch else lib.index_sample(model(obs), action)
        with lib.no_grad():
            y = reward + GAMMA * (1 - terminal) * target(next_obs).amax(1, keepdim=True)
        step(loss := mse(q, y))
        return loss.item()

    return learn


def plain_sac(lib, model):
    target, mse = copy.deepcopy(model), lib.nn.functional.mse_loss
    step_actor = stepper(lib, model.get_actor_params())
    step_critic = stepper(lib, model.get_critic_params())
    pairs = list(zip(model.parameters(), target.parameters(), strict=True))
    tau = TAU if lib.__name__ == "torch" else lib.to_tensor(TAU)

    def sample(obs):
        mean, log_std = model.policy(obs)
        noise = lib.randn(mean.shape)
        action = (mean + log_std.exp() * noise).tanh()
        log_normal = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        return action, (log_normal - (1 - action.square() + 1e-6).log()).sum(1, keepdim=True)

    def learn(obs, action, reward, next_obs, terminal):
        with lib.no_grad():
            next_action, log_prob = sample(next_obs)
            soft = lib.minimum(*target.value(next_obs, next_action)) - ALPHA * log_prob
            y = reward + GAMMA * (1 - terminal) * soft
        q1, q2 = model.value(obs, action)
        step_critic(mse(q1, y) + mse(q2, y))
        action, log_prob = sample(obs)
        step_actor((ALPHA * log_prob - lib.minimum(*model.value(obs, action))).mean())
        with lib.no_grad():
            for source, trailing in pairs:
                trailing.lerp_(source, tau)

    return learn


def cpu_seconds(update, calls=5):
    start = time.process_time()
    for _ in range(calls):
        update()
    return (time.process_time() - start) / calls


def compare(ours, plain, seconds):
    """Return the median times of the two, and the median of their ratios."""
    cpu_seconds(ours), cpu_seconds(plain)
    turns, end = [], time.process_time() + seconds
    while time.process_time() < end:
        a, b, c, d = (cpu_seconds(update) for update in (ours, plain, plain, ours))
        turns.append(((a + d) / 2, (b + c) / 2, (a + d) / (b + c)))
    return np.median(turns, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frameworks", nargs="+", default=["torch", "paddle"])
    parser.add_argument("--seconds", type=float, default=3.0, help="of CPU time for each figure")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    for lib in map(importlib.import_module, options.frameworks):
        tensor = lib.tensor if lib.__name__ == "torch" else lib.to_tensor
        for size, (width, rows) in SIZES.items():
            obs, next_obs, action, reward = (
                tensor(rng.uniform(-1, 1, (rows, n)).astype("f")) for n in (OBS, OBS, ACT, 1)
            )
            rest = reward, next_obs, tensor((rng.random((rows, 1)) < 0.1).astype("f"))
            choice = tensor(rng.integers(ACT, size=(rows, 1)))
            q, model = networks(lib, width)
            for alg, plain, taken in [
                (DQN(copy.deepcopy(q), GAMMA, RATE), plain_dqn(lib, q), choice),
                (
                    SAC(copy.deepcopy(model), GAMMA, TAU, ALPHA, RATE, RATE),
                    plain_sac(lib, model),
                    action,
                ),
            ]:
                updates = (partial(learn, obs, taken, *rest) for learn in (alg.learn, plain))
                ours, theirs, ratio = compare(*updates, options.seconds)
                print(
                    f"{lib.__name__:6} {type(alg).__name__} {size}: {1000 * ours:.2f} ms, "
                    f"plain {1000 * theirs:.2f} ms, ratio {ratio:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
