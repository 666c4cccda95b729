"""What every recipe shares: settings, the actor pool, metrics, checkpoints and the run loop."""
