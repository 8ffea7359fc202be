"""Label Studio as a labeller."""
