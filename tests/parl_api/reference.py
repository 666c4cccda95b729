"""What the literal transcriptions of the algorithms need: optimisers by hand, noise and batches.

A transcription always runs on PyTorch, so one that passes on both frameworks shows that they agree.
"""

import copy
import math

import numpy as np
import torch

from tests.parl_api.models import ACT, OBS, models
from tests.parl_api.support import library, numpy, tensor

B, STEPS = 7, 3  # Adam's first step shows only the signs of the gradients


class Descent:
    def __init__(self, parameters, lr, eps=1e-8):
        self.parameters, self.lr, self.eps, self.t = list(parameters), lr, eps, 0
        self.first = [torch.zeros_like(p) for p in self.parameters]
        self.second = [torch.zeros_like(p) for p in self.parameters]

    def gradients(self, loss):
        return torch.autograd.grad(loss, self.parameters, retain_graph=True)

    def step(self, loss, clip=math.inf, each=False):
        self.apply(self.gradients(loss), clip, each)

    @torch.no_grad()
    def apply(self, gradients, clip=math.inf, each=False):
        self.t += 1
        whole = math.sqrt(sum((g**2).sum() for g in gradients))
        for i, (p, g) in enumerate(zip(self.parameters, gradients, strict=True)):
            norm = g.norm() if each else whole
            p -= self.lr * self.direction(i, g * clip / norm if norm > clip else g)


class Adam(Descent):
    def direction(self, i, g):
        self.first[i] = 0.9 * self.first[i] + 0.1 * g
        self.second[i] = 0.999 * self.second[i] + 0.001 * g**2
        root = (self.second[i] / (1 - 0.999**self.t)).sqrt()
        return self.first[i] / (1 - 0.9**self.t) / (root + self.eps)


class RmsProp(Descent):
    under_the_root = False

    def direction(self, i, g):
        mean = self.second[i] = 0.99 * self.second[i] + 0.01 * g**2
        return g / ((mean + self.eps).sqrt() if self.under_the_root else mean.sqrt() + self.eps)


class Case:
    """Data for one framework beside the same data on PyTorch, and the same noise for both."""

    def __init__(self, framework):
        self.framework, self.paddle = framework, framework == "paddle"
        self.ours, self.theirs = models(framework), models("torch")
        self.rng, self._noise = np.random.default_rng(1), np.random.default_rng(2)

    def fix_noise(self, monkeypatch):
        lib, noise = library(self.framework), np.random.default_rng(2)

        for name, draw in ("randn", noise.standard_normal), ("rand", noise.random):

            def drawn(shape, *_, draw=draw, **__):
                return tensor(self.framework, np.float32(draw(tuple(shape))))

            monkeypatch.setattr(lib, name, drawn)
            monkeypatch.setattr(lib, f"{name}_like", lambda x, drawn=drawn: drawn(x.shape))

    def normal(self, *shape):
        return torch.tensor(np.float32(self._noise.standard_normal(shape)))

    def uniform(self, *shape):
        return torch.tensor(np.float32(self._noise.random(shape)))

    def model(self, name, *arguments):
        """Return a model for the algorithm, and its twin for the transcription."""
        return getattr(self.ours, name)(*arguments), getattr(self.theirs, name)(*arguments)

    def target_apart(self, target, twin):
        """Move a target away from its model, and return the same target for the transcription."""
        weights = {
            key: array + np.float32(0.3 * self.rng.normal(size=array.shape))
            for key, array in twin.get_weights().items()
        }
        twin = copy.deepcopy(twin)
        target.set_weights(weights), twin.set_weights(weights)
        return twin

    def floats(self, *shape):
        return torch.tensor(np.float32(self.rng.normal(size=shape)))

    def ints(self, high, *shape):
        return torch.tensor(self.rng.integers(high, size=shape))

    def transitions(self, discrete=False):
        action = self.ints(ACT, B, 1) if discrete else self.floats(B, ACT).tanh()
        terminal = (torch.arange(B)[:, None] % 3 == 0).float()
        return self.floats(B, OBS), action, self.floats(B, 1), self.floats(B, OBS), terminal

    def give(self, value):
        if isinstance(value, list | tuple):
            return [self.give(item) for item in value]
        return tensor(self.framework, numpy(value))

    def keywords(self, names, values):
        return dict(zip(names.split(), self.give(values), strict=True))


def blend(model, target, decay):
    for source, old in zip(model.parameters(), target.parameters(), strict=True):
        old.data = decay * old.data + (1 - decay) * source.data


def mse(a, b):
    assert a.shape == b.shape
    return ((a - b) ** 2).mean()


def log_normal(x, mean, std):
    return -((x - mean) ** 2) / (2 * std**2) - std.log() - math.log(math.sqrt(2 * math.pi))


def close(actual, expected):
    """Tensors must match in shape too, so a scalar has to be a 0-d tensor."""
    if isinstance(expected, tuple):
        assert type(actual) is tuple
        for one, other in zip(actual, expected, strict=True):
            close(one, other)
    elif isinstance(expected, float):
        assert type(actual) is float and math.isclose(actual, expected, rel_tol=2e-4, abs_tol=2e-5)
    else:
        np.testing.assert_allclose(numpy(actual), numpy(expected), 2e-4, 2e-5, strict=True)


def same_weights(*pairs):
    for model, twin in pairs:
        actual = model.get_weights()
        for key, expected in twin.get_weights().items():
            np.testing.assert_allclose(actual[key], expected, 1e-4, 2e-5, err_msg=key)
