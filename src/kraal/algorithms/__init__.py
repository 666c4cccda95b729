"""A batch in, an update out. Nothing here starts a process or touches a file."""
