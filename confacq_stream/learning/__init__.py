"""The feature space and the classifier."""
