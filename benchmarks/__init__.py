"""Speed and quality targets, each measured beside its peer or baseline in one run."""
