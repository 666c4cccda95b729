"""Softmax and cross entropy in NumPy."""

import numpy as np

__all__ = ["np_cross_entropy", "np_softmax"]


def np_softmax(logits: np.ndarray) -> np.ndarray:  # [..., A] -> [..., A]
    weights = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def np_cross_entropy(
    probs: np.ndarray,  # [..., A]
    labels: np.ndarray,  # [..., 1] indices, or [..., A] weights
) -> np.ndarray:  # [..., 1]
    if labels.shape[-1] == 1:
        return -np.log(np.take_along_axis(probs, labels.astype(np.int64), axis=-1))
    return -(labels * np.log(np.where(labels == 0, 1, probs))).sum(axis=-1, keepdims=True)
