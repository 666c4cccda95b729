"""Many runs at once: sweeps, comparisons and figures. The public names are those of `kraal`."""
