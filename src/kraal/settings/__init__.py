"""Settings: the groups that recipes share, and reading and checking what users give."""
