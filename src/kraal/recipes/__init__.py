"""Training systems built on the shared pool, settings, metrics and checkpoints."""
