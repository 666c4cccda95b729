"""Kraal: remote classes, and reinforcement learning built on them."""

__version__ = "0.1.0"
