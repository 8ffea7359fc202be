"""A state folder: starting an engine in it, and resuming one."""
