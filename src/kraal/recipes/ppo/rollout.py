"""One rollout: T steps of all N rows, with one pass of the network for each step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kraal.collect.lockstep import Lockstep
from kraal.models.recurrence import Memory
from kraal.models.torch_backend import to_numpy, upload
from kraal.training import Run


class Rollout:
    """Time-major arrays that are filled again for each rollout. Row t's reward follows its action.

    The network does not change meanwhile, nor does its normaliser.
    """

    def __init__(self, run: Run, envs: Lockstep, network: Any, rng: np.random.Generator) -> None:
        self._envs, self._network, self._rng = envs, network, rng
        self._device, self._stopwatch, spaces = run.device, run.metrics.stopwatch, run.spaces
        steps, size = shape = (run.settings.sample_batch_steps, len(envs.live))
        self.obs = np.zeros((*shape, *spaces.obs_shape), spaces.obs_dtype)
        self.actions = np.zeros(shape, spaces.action_type)
        self.outputs: list[Tensor] = []
        self.values = torch.zeros(steps + 1, size, device=run.device)  # the last row bootstraps
        self.final_values = torch.zeros(shape, device=run.device)  # after a time-out, else zero
        self.rewards = np.zeros(shape, np.float32)
        self.dones = np.zeros(shape, bool)
        self.truncated = np.zeros(shape, bool)
        self.taken = np.zeros(shape, bool)  # False where a row was idle, or its worker was lost
        self.length = 0
        # With an LSTM, what each row carries into its next step, and carried into each one taken.
        width = 0 if network.lstm is None else network.hints.size + 2 * network.lstm.size
        self.memory = np.zeros((size, width), np.float32)
        self.memories = np.zeros((*shape, width), np.float32)
        # A value network of its own can wait for one pass over the whole rollout.
        self._values_wait = network.value_trunk is not None and network.lstm is None

    @property
    def complete(self) -> bool:
        return self.length == len(self.taken)

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self._device)

    @torch.no_grad()
    def extend(self) -> None:
        """Take one step in every row."""
        envs, t, network = self._envs, self.length, self._network
        self.obs[t], self.memories[t], active = envs.read("obs"), self.memory, envs.read("active")
        with self._stopwatch("inference"):
            if self._values_wait:
                outputs, state = network.policy(self.tensor(self.obs[t])), None
            else:
                outputs, self.values[t], state = self._forward(self.obs[t], self.memory)
            self.actions[t] = to_numpy(network.action_head.distribution(outputs).sample(self._rng))
        self.outputs[t:] = [outputs]
        timed_out = envs.step(self.actions[t], last=t + 1 == len(self.taken))
        self.rewards[t], self.dones[t] = envs.read("reward"), envs.read("done")
        self.taken[t], self.truncated[t] = envs.live & active, False
        self.truncated[t, list(timed_out)] = True
        self.length += 1
        going_on = self.memory
        if state is not None:
            never = np.zeros_like(active)
            going_on = network.hints.carry(self.actions[t], self.rewards[t], never, to_numpy(state))
            self.memory = going_on * (envs.live & ~self.dones[t])[:, None]
        if not envs.live.any():
            self.outputs += [outputs] * (len(self.taken) - self.length)
            self.obs[t + 1 :], self.taken[t:], self.length = self.obs[t], False, len(self.taken)
        if t == 0:
            self.final_values.zero_()
        if timed_out or self.complete:
            with self._stopwatch("inference"):
                self._evaluate(t, timed_out, going_on)

    def _evaluate(self, t: int, timed_out: dict[int, np.ndarray], memory: np.ndarray) -> None:
        if rows := list(timed_out):
            finals = np.stack([*timed_out.values()])
            self.final_values[t, rows] = self._forward(finals, memory[rows])[1]
        if self.complete:
            self.values[-1] = self._forward(self._envs.read("obs"), self.memory)[1]
            if self._values_wait:
                values = self._network.value(self.tensor(self.obs).flatten(0, 1))
                self.values[:-1] = values.view(self.taken.shape)

    def _forward(self, obs: np.ndarray, carried: np.ndarray) -> tuple[Tensor, Tensor, Any]:
        network, memory = self._network, None
        if network.lstm is not None:
            memory = Memory(*map(self.tensor, network.hints.memory_of(carried)))
        return network.unroll(self.tensor(obs), memory)
