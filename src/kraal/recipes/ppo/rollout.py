"""One rollout: T steps of all N environments, with one pass of the network for each step."""

import numpy as np
import torch

from kraal.learning.torch_backend import to_numpy
from kraal.recipes.ppo.fleet import Fleet
from kraal.recipes.ppo.mirror import Mirror
from kraal.recipes.ppo.network import ActorCritic
from kraal.recipes.ppo.worker import action_type
from kraal.training import Run


class Rollout:
    """Time-major arrays that are filled again for each rollout. Row t's reward follows its action.

    It keeps the network's inputs and not the observations: the normaliser moves with each step,
    and the update must see what the policy saw.
    """

    def __init__(
        self, run: Run, fleet: Fleet, network: ActorCritic, rng: np.random.Generator
    ) -> None:
        self._run, self._fleet, self._network, self._rng = run, fleet, network, rng
        self._mirror = Mirror.of(network)
        self._normaliser = network.standardise and (self._mirror or network.standardise)
        spaces = run.spaces
        steps, size = shape = (run.settings.sample_batch_steps, len(fleet.live))
        layout = torch.channels_last if spaces.pixels else torch.contiguous_format
        self.inputs = torch.empty(  # [T * N, *obs_shape]
            (steps * size, *spaces.obs_shape), device=run.device, memory_format=layout
        ).zero_()
        self.outputs = np.zeros((*shape, spaces.act_dim), np.float32)
        self.actions = np.zeros(shape, action_type(spaces))
        self.values = np.zeros((steps + 1, size), np.float32)  # the last row bootstraps
        self.rewards = np.zeros(shape, np.float32)
        self.dones = np.zeros(shape, bool)
        self.final_values = np.zeros(shape, np.float32)  # of what followed a time-out, else zero
        self.taken = np.zeros(shape, bool)  # False where the worker was absent or lost
        self.length = 0

    @property
    def complete(self) -> bool:
        return self.length == len(self.taken)

    def extend(self) -> None:
        """Take one step in every environment."""
        fleet, t, stopwatch = self._fleet, self.length, self._run.metrics.stopwatch
        with stopwatch("inference"):
            self._infer(t)
            self.actions[t] = self._network.sample(self.outputs[t], self._rng)
        timed_out = fleet.step(self.actions[t], last=t + 1 == len(self.taken))
        self.rewards[t], self.dones[t], self.taken[t] = fleet.rewards, fleet.dones, fleet.live
        self.final_values[t] = 0
        self.length += 1
        if not fleet.live.any():
            self.taken[t:], self.length = False, len(self.taken)
        if timed_out or self.complete:
            with stopwatch("inference"):
                self._evaluate(t, timed_out)

    def _infer(self, t: int) -> None:
        obs, live, mirror = self._fleet.obs, self._fleet.live, self._mirror
        rows, limit = slice(t * len(obs), (t + 1) * len(obs)), self._run.settings.normalise_steps
        if self._normaliser is not None and (limit is None or self._run.metrics.steps < limit):
            self._normaliser.observe(obs[live])
        if mirror is not None:  # values can wait for one pass over the whole rollout
            self.inputs.numpy()[rows] = inputs = mirror.inputs(obs)
            self.outputs[t] = mirror.outputs(inputs)
        else:
            self.inputs[rows] = self._inputs(obs)
            self.outputs[t], self.values[t] = self._forward(self.inputs[rows])

    def _evaluate(self, t: int, timed_out: dict[int, np.ndarray]) -> None:
        if timed_out:
            finals = self._inputs(np.stack([*timed_out.values()]))
            self.final_values[t, list(timed_out)] = self._forward(finals)[1]
        if self.complete:
            self.values[-1] = self._forward(self._inputs(self._fleet.obs))[1]
            if self._mirror is not None:
                self.values[:-1] = self._forward(self.inputs)[1].reshape(self.taken.shape)

    def _inputs(self, obs: np.ndarray) -> torch.Tensor:
        return self._network.inputs(torch.as_tensor(obs, device=self.inputs.device))

    @torch.inference_mode()
    def _forward(self, inputs: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        outputs, values = self._network.outputs_and_values(inputs)
        return to_numpy(outputs), to_numpy(values)
