"""Categorical distributions in NumPy."""

import numpy as np

__all__ = ["log_softmax", "sample"]


def log_softmax(logits: np.ndarray) -> np.ndarray:  # [..., A] -> [..., A]
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def sample(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:  # [N, A] -> [N]
    """Draw one action a row: the largest logit after Gumbel noise is an exact sample."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)
