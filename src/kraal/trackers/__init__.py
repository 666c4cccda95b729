"""Callbacks that send a run's settings and metrics to Weights & Biases or to MLflow."""

from kraal.trackers._tracker import Mlflow, Wandb

__all__ = ["Mlflow", "Wandb"]
