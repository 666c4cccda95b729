"""The `xparl` command: start, join, inspect and stop clusters."""
