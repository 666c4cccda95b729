"""Small models on either framework, and a way to run a program as its user would."""

import importlib
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

FRAMEWORKS = ["torch", "paddle"]


def library(framework):
    return pytest.importorskip(framework)


def tensor(framework, array, grad=False):
    if framework == "torch":
        return library("torch").tensor(array, requires_grad=grad)
    return library("paddle").to_tensor(array, stop_gradient=not grad)


def numpy(value):
    return value.detach().numpy()


def model_class(framework):
    """A PARL-style model with parameters and buffers, built from the framework's own layers."""
    nn = library(framework).nn
    base = importlib.import_module(f"parl.core.{framework}.model").Model

    class Net(base):
        def __init__(self, width=5):
            super().__init__()
            self.hidden = nn.Linear(4, width)
            self.actor = nn.Linear(width, 3)
            self.critic = nn.Linear(width, 1)
            self.register_buffer("offset", tensor(framework, np.zeros(4, np.float32)))
            self.calls = []

        def forward(self, obs):
            return self.hidden(obs + self.offset).tanh()

        def policy(self, obs):
            self.calls.append("policy")
            return self.actor(self(obs))

        def value(self, obs):
            self.calls.append("value")
            return self.critic(self(obs))[:, 0]

    return Net


def random_weights(model, seed):
    rng = np.random.default_rng(seed)
    weights = model.get_weights()
    return {key: rng.normal(size=a.shape).astype(a.dtype) for key, a in weights.items()}


def assert_same(actual, expected, tolerance=0.0):
    assert list(actual) == list(expected)
    for key in expected:
        np.testing.assert_allclose(actual[key], expected[key], tolerance, tolerance, err_msg=key)


def run(folder, source, *arguments, name="main.py", **variables):
    """Run `source` as a script in `folder`, and return what it printed."""
    (folder / name).write_text(textwrap.dedent(source))
    inherited = {k: v for k, v in os.environ.items() if k not in ("PARL_BACKEND", "DEBUG")}
    done = subprocess.run(
        [sys.executable, name, *arguments],
        cwd=folder,
        env=inherited | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
