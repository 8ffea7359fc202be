"""A schema registry: where it is, and what it holds."""
