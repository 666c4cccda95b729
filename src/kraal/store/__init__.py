"""Run folders: their description, checkpoints and metrics, in every format."""
